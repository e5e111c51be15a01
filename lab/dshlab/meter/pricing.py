"""The harness's token estimates: four UTF-16 code units a token, plus a fee per block."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from dshlab.log.decoding import LONE_SURROGATE
from dshlab.log.events import Block
from dshlab.log.formats import Format

FEE = 4


def utf16_length(text: str) -> int:
    # Unlike "utf-16-le", this name skips the codec registry. It adds a byte order mark.
    return len(text) if text.isascii() else (len(text.encode("utf-16")) >> 1) - 1


def text_tokens(text: str) -> int:
    return (utf16_length(text) + 3) >> 2


def json_length(value: Any) -> int:
    """The length of `JSON.stringify(value)`."""
    text = js_json(value)
    return utf16_length(text) + 5 * text.count(LONE_SURROGATE)  # Each is written as an escape.


def js_json(value: Any) -> str:
    with_js_numbers = _JS_NUMBERS.decode(msgspec.json.encode(value))
    return msgspec.json.encode(with_js_numbers).decode()


def _js_number(literal: str) -> msgspec.Raw:
    number = Decimal(repr(float(literal) + 0.0)).normalize()
    is_plain = not number or -7 < number.adjusted() < 21
    return msgspec.Raw(format(number, "f" if is_plain else "e"))


_JS_NUMBERS = msgspec.json.Decoder(float_hook=_js_number)


def content_tokens(
    blocks: Iterable[Block], log_format: Format, attachments: list[Block] | None = None
) -> int:
    """Images and files count as their JSON here, and are added to `attachments` for repricing."""
    tokens = 0
    for block in blocks:
        kind = block["type"]
        if kind == "text" or kind == "reasoning":
            tokens += text_tokens(block["text"])
        elif kind == "tool-call":
            tokens += text_tokens(block["name"]) + text_tokens(block["arguments"])
        elif kind == "tool-result" and log_format.tool_result_blocks:
            tokens += content_tokens(block["content"], log_format, attachments)
        else:
            if attachments is not None and (kind == "image" or kind == "file"):
                attachments.append(block)
            if kind == "image" and log_format.version >= 4:
                block = {key: value for key, value in block.items() if key != "offloaded"}
            tokens += (json_length(block) + 3) >> 2
        tokens += FEE
    return tokens


def system_tokens(blocks: Iterable[Block]) -> int:
    length = sum(
        utf16_length(block["text"]) if block["type"] == "text" else json_length(block)
        for block in blocks
    )
    return ((length + 3) >> 2) + FEE


def header_tokens(header: dict[str, Any], log_format: Format) -> int:
    tokens = ((json_length(header["tools"]) + 3) >> 2) + FEE if header.get("tools") else 0
    if header.get("system") and not log_format.system_on_surface:
        tokens += text_tokens(header["system"]) + FEE
    return tokens


def header_identity(header: dict[str, Any]) -> tuple[object, ...]:
    """Usage reported under one request header holds under another only if these agree."""
    config = header.get("config") or {}
    defaults = header.get("adapterDefaults") or {}
    settings = ("provider", "model", "reasoningEffort", "temperature", "maxTokens", "stop")
    return (
        *(config.get(name) for name in settings),
        *(defaults.get(name) is True for name in ("reasoningEffort", "maxTokens")),
        header.get("system") or None,
        js_json(header.get("tools") or []),
    )
