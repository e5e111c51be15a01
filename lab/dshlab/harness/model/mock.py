"""A model endpoint on loopback that answers from a script and rejects unpaired tool calls."""

import json
import math
import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from dshlab.harness.model import wire
from dshlab.harness.model.wire import Reply

_PLAIN_REPLY = Reply("Done.")
# The harness rejects a summary that is no smaller than what it replaces.
_SUMMARY = Reply("Summary.")
_CHARS_PER_TOKEN = 3


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """A request as it arrived. It holds the conversation, so it is never written anywhere."""

    protocol: wire.Protocol
    headers: dict[str, str] = field(repr=False)
    body: dict[str, Any] = field(repr=False)
    is_summary: bool
    pairing_fault: str | None  # If there is one, the mock answered 400.
    received_s: float  # On the `time.perf_counter` clock.


class MockModel:
    """Gives the scripted replies in order, then "Done." for ever. Summaries use no reply."""

    def __init__(self) -> None:
        self.requests: list[ModelRequest] = []
        self.summary = _SUMMARY
        # For sessions loaded from now on. The usual one takes no images.
        self.name: str | None = None
        self.is_strict = False  # It then also rejects what only some endpoints do.
        self._replies: deque[Reply] = deque()
        self._scripted_until_s = math.inf

    def script(self, *replies: Reply, for_s: float = math.inf) -> None:
        """Queue replies. A turn takes one a step, and steps again after each with tool calls.

        Those that are left after `for_s` are dropped.
        """
        self._scripted_until_s = time.perf_counter() + for_s
        self._replies.extend(replies)

    def answer(self, path: str, headers: dict[str, str], content: bytes) -> tuple[int, bytes]:
        """The status and body for one POST."""
        received_s = time.perf_counter()
        if not path.endswith(("/chat/completions", "/messages")):
            return 404, _error("The mock model has no such endpoint.")
        protocol: wire.Protocol = "messages" if path.endswith("/messages") else "chat"
        body = json.loads(content)
        messages = body["messages"]
        last_text = wire.text_of(messages[-1]) if messages[-1]["role"] == "user" else ""
        is_summary = "acting as a compaction engine" in last_text
        fault = wire.pairing_fault(messages)
        self.requests.append(ModelRequest(protocol, headers, body, is_summary, fault, received_s))
        if fault := fault or (self.is_strict and wire.shape_fault(messages)) or None:
            return 400, _error(fault)
        reply = self.summary if is_summary else self._next_reply()
        # Usage must grow with the request, or the meter falls back on its own estimate.
        return 200, wire.stream(protocol, reply, len(content) // _CHARS_PER_TOKEN)

    def _next_reply(self) -> Reply:
        if time.perf_counter() > self._scripted_until_s:
            self._replies.clear()
        reply = self._replies.popleft() if self._replies else _PLAIN_REPLY
        calls = tuple(
            replace(call, id=f"call_{uuid.uuid4().hex[:24]}") if call.id is None else call
            for call in reply.tool_calls
        )
        return replace(reply, tool_calls=calls)


@contextmanager
def serving(model: MockModel, listener: socket.socket) -> Iterator[str]:
    """Answer on a listening socket, which may be in another network namespace. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = int(self.headers.get("Content-Length", 0))
            content = self.rfile.read(length)
            if len(content) < length:
                return  # The harness was killed while it was asking.
            status, body = model.answer(self.path, dict(self.headers), content)
            self.send_response(status)
            kind = "text/event-stream" if status == 200 else "application/json"
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.shutdown()


def _error(message: str) -> bytes:
    return json.dumps({"error": {"type": "invalid_request_error", "message": message}}).encode()
