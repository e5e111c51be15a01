"""The two protocols in which the harness talks to a model: chat completions and messages."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

Protocol = Literal["chat", "messages"]
Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str = "{}"  # JSON text, as a model writes it.
    id: str | None = None  # The mock makes one up if this is None.


@dataclass(frozen=True, slots=True)
class Reply:
    """One answer of the mock model."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    delta_chars: int = 4  # In format v0 each streamed delta takes a seq.
    report_usage: bool = True
    truncated: bool = False  # End as if the token limit had been reached.


def pairing_fault(messages: list[Message]) -> str | None:
    """Why a real endpoint would reject this history: each call needs its result at once."""
    awaited: list[str] = []
    for index, message in enumerate(messages):
        results = [block.get("tool_use_id") for block in _blocks(message, "tool_result")]
        if message["role"] == "tool":
            results = [message.get("tool_call_id")]
        for call_id in results:
            if call_id not in awaited:
                return f"messages[{index}] answers tool call {call_id}, which is not awaited"
            awaited.remove(call_id)
        if message["role"] == "tool":
            continue  # More results may follow, one a message.
        if awaited:
            break
        calls = message.get("tool_calls") or _blocks(message, "tool_use")
        awaited = [call.get("id", "") for call in calls]
        if len(set(awaited)) < len(awaited):
            return f"messages[{index}] repeats a tool call id"
    if awaited:
        return f"tool calls must be followed by their results; missing: {', '.join(awaited)}"
    return None


def shape_fault(messages: list[Message]) -> str | None:
    """Why the strictest endpoints would reject a history that others take."""
    used_ids: set[str] = set()
    reuses: list[int] = []
    for index, message in enumerate(messages):
        calls = message.get("tool_calls") or _blocks(message, "tool_use")
        if (uses := _blocks(message, "tool_use")) and message["content"][-len(uses) :] != uses:
            return f"messages[{index}] goes on after a tool call"
        if used_ids & (ids := {call.get("id", "") for call in calls}):
            reuses.append(index)
        used_ids |= ids
        if not calls and message["role"] != "system" and _is_empty(message):
            return f"messages[{index}] is empty"
        if any(map(_is_empty, _blocks(message, "tool_result"))):
            return f"messages[{index}] has an empty result"
    # An endpoint that has replied after a reused id does not mind one.
    if reuses and all(later["role"] != "assistant" for later in messages[reuses[0] + 1 :]):
        return f"messages[{reuses[0]}] reuses a tool call id"
    return None


def _is_empty(message: Message) -> bool:
    others = (_blocks(message, kind) for kind in ("image", "image_url", "file", "tool_result"))
    return not (text_of(message).strip() or any(others))


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    return "".join(block["text"] for block in _blocks(message, "text"))


def stream(protocol: Protocol, reply: Reply, input_tokens: int) -> bytes:
    """The reply as a `text/event-stream` body."""
    written = (reply.text, reply.reasoning, *(call.arguments for call in reply.tool_calls))
    output_tokens = sum(map(len, written)) // 3 + 1
    if protocol == "chat":
        chunks = _chat_chunks(reply, input_tokens, output_tokens)
        lines = [*(f"data: {json.dumps(chunk)}" for chunk in chunks), "data: [DONE]"]
    else:
        events = _message_events(reply, input_tokens, output_tokens)
        lines = [f"event: {event['type']}\ndata: {json.dumps(event)}" for event in events]
    return "".join(f"{line}\n\n" for line in lines).encode()


def _blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [b for b in content if b.get("type") == kind] if isinstance(content, list) else []


def _pieces(text: str, reply: Reply) -> list[str]:
    return [text[at : at + reply.delta_chars] for at in range(0, len(text), reply.delta_chars)]


def _chat_chunks(reply: Reply, input_tokens: int, output_tokens: int) -> Iterator[Message]:
    def chunk(delta: Message, finish: str | None = None) -> Message:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield from (chunk({"reasoning_content": piece}) for piece in _pieces(reply.reasoning, reply))
    yield from (chunk({"content": piece}) for piece in _pieces(reply.text, reply))
    for index, call in enumerate(reply.tool_calls):
        opening = {"index": index, "id": call.id, "type": "function"}
        yield chunk({"tool_calls": [{**opening, "function": {"name": call.name, "arguments": ""}}]})
        for piece in _pieces(call.arguments, reply):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    last = chunk({}, "length" if reply.truncated else "tool_calls" if reply.tool_calls else "stop")
    if reply.report_usage:
        last["usage"] = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
            "prompt_cache_hit_tokens": 0,
            "prompt_cache_miss_tokens": input_tokens,
        }
    yield last


def _message_events(reply: Reply, input_tokens: int, output_tokens: int) -> Iterator[Message]:
    def usage(**counts: int) -> Message:
        return {"usage": counts if reply.report_usage else {}}

    # Each block: how it opens, the type and the key of its deltas, and its text.
    blocks: list[tuple[Message, str, str, str]] = [
        ({"type": kind, kind: ""}, f"{kind}_delta", kind, text)
        for kind, text in (("thinking", reply.reasoning), ("text", reply.text))
        if text
    ]
    for call in reply.tool_calls:
        tool_use: Message = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((tool_use, "input_json_delta", "partial_json", call.arguments))

    counts = usage(input_tokens=input_tokens, cache_read_input_tokens=0, output_tokens=0)
    yield {"type": "message_start", "message": {"id": "mock", "role": "assistant", **counts}}
    for index, (opening, delta_type, key, text) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        for piece in _pieces(text, reply):
            delta = {"type": delta_type, key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "max_tokens" if reply.truncated else "tool_use" if reply.tool_calls else "end_turn"
    ending = {"delta": {"stop_reason": stop}, **usage(output_tokens=output_tokens)}
    yield {"type": "message_delta", **ending}
    yield {"type": "message_stop"}
