"""Requests and answers, one JSON object a line, to JavaScript inside the harness."""

import json
import socket
import time
from collections.abc import Mapping
from typing import Any

from dshlab.harness.errors import HarnessError, HarnessExited, HarnessTimeout

_LONGEST_WAIT_S = 1e6  # Sockets refuse much more.


class OperationFailed(HarnessError):
    """The JavaScript threw. The process is still usable."""


class Channel:
    """The other end is `plugins/channel.mjs`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._connection = connection
        self._unread = bytearray()
        # What the latest request reported on its way, so that a timeout does not lose it.
        # Each note gains `received_s`, on the `time.perf_counter` clock.
        self.notes: list[dict[str, Any]] = []
        self.peak_mib: float | None = None  # Of the whole process, at its latest answer.

    def fileno(self) -> int:
        return self._connection.fileno()

    def request(self, operation: str, params: Mapping[str, object], deadline_s: float) -> Any:
        self.notes = []
        try:
            self._connection.sendall(json.dumps([operation, params]).encode() + b"\n")
        except OSError as error:
            raise HarnessExited from error
        while "note" in (message := self.receive(deadline_s)):
            self.notes.append({**message["note"], "received_s": time.perf_counter()})
        self.peak_mib = message["peak_kib"] / 1024
        if "error" in message:
            raise OperationFailed(message["error"])
        return message.get("result")

    def receive(self, deadline_s: float) -> dict[str, Any]:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            left_s = deadline_s - time.perf_counter()
            self._connection.settimeout(min(max(left_s, 0.001), _LONGEST_WAIT_S))
            try:
                block = self._connection.recv(1 << 20)
            except TimeoutError as error:
                raise HarnessTimeout("The harness did not answer in time.") from error
            except OSError as error:
                raise HarnessExited from error
            if not block:
                raise HarnessExited
            self._unread += block
        message: dict[str, Any] = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return message

    def close(self) -> None:
        self._connection.close()
