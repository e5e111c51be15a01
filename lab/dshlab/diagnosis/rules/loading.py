"""The data of each event as a release demands it of its own format, and 0.2.1rc2 of v3.

A loader checks little. The rest is what it would crash on while it opens the session.
"""

from functools import cache
from typing import Any, Literal

from msgspec import Raw, json

from dshlab.diagnosis.rules import migrating
from dshlab.diagnosis.rules.migrating import CALL_ID, MESSAGE_ID, ROUTE, STEP
from dshlab.diagnosis.shapes import (
    ANYTHING,
    COUNT,
    NAME,
    NOT_NULL,
    NULL,
    POSITIVE,
    SCALAR,
    TRUE,
    ByTag,
    Check,
    Coded,
    Either,
    ListOf,
    Never,
    Optional,
    Record,
    Shape,
    Unchecked,
    When,
    exactly,
    having,
    one_of,
)

_MAYBE = Optional(SCALAR)
_OPENS_STRING = ord('"')
_OPENS_LIST = ord("[")
_UNREAD = Optional(ANYTHING)
_TOOL_CHANGES = ("tool-addition", "tool-removal")
_READ_ON_OPENING = """
    approval/policy command/done command/run
    permission/preset plan/mode
    request/context sandbox/mode session/title step/start todo/write tool/call turn/start
"""
_RANGE = having(start=COUNT, end=COUNT)
_CATALOG = exactly(
    Check("mode", lambda fact: (fact.version == 2) == (fact.mode == "external")),
    Check("mode", lambda fact: fact.version or fact.mode != "unknown"),
    Check("label", lambda fact: fact.label is not None or fact.mode != "continuable", "missing"),
    version=Literal[0, 1, 2],
    childId=str,
    childCreatedAt=COUNT,
    mode=one_of("continuable one-shot external unknown"),
    label=Optional(str),
)


def _has_text(block: Any) -> bool:
    """Texts stay undecoded, as they are most of a log. Any but a string gets a closer look."""
    text = block.text
    return memoryview(text)[0] == _OPENS_STRING if type(text) is Raw else text is not NULL


def _has_arguments(call: Any) -> bool:
    if type(call.arguments) is Raw:
        return memoryview(call.arguments)[0] == _OPENS_STRING and type(call.name) is str
    return call.arguments is not NULL


def _block(version: int, reader: int, role: str) -> ByTag:
    """The token meter takes the length of a text, and of a call's name and arguments."""
    is_newest = reader >= 4
    call_id = CALL_ID if is_newest and role == "assistant" else _MAYBE
    text = having(Check("text", _has_text), text=ANYTHING)
    call = having(Check("arguments", _has_arguments), id=call_id, name=NOT_NULL, arguments=ANYTHING)
    if role == "system":
        text, call = having(text=str), having(id=NAME, name=NAME, arguments=str)
    blocks = {
        **dict.fromkeys(("text", "reasoning"), text.compared()),
        "tool-call": call.compared(),
        **dict.fromkeys(("image", "file"), having(attachment=_UNREAD).compared()),
    }
    if not is_newest:
        return ByTag("type", blocks, NOT_NULL)
    refused: dict[str, Shape] = {"tool-result": Never}
    if role == "developer":
        refused |= dict.fromkeys(_TOOL_CHANGES, having(toolName=NAME, tool=Never))
    elif version >= 4:
        refused |= dict.fromkeys(_TOOL_CHANGES, Never)
    other = having() if role == "assistant" else NOT_NULL
    if role == "system" or version < 4:
        other = having(type=NAME if role == "system" else str)
    return ByTag("type", blocks | refused, other)


def _source(version: int, reader: int) -> Shape:
    """From v4 a plugin is its own kind of source. Migration names it after `plugin`."""
    rules: list[Check] = []
    if version >= 4:
        rules = [Check("kind", lambda source: source.kind != "plugin")]
    elif reader >= 4:
        rules = [Check("plugin", lambda s: s.kind != "plugin" or isinstance(s.plugin, str))]
    fields = dict.fromkeys(("plugin", "compactionId", "sourceCommandId"), _MAYBE)
    return Coded("bad-source", having(*rules, kind=NAME, **fields))


def _system_message(version: int, reader: int) -> Record:
    if version >= 4:
        source = Coded("bad-source", having(kind=one_of("system-prompt")))
        content = ListOf(_block(version, reader, "system"))
        message = having(id=MESSAGE_ID, role=one_of("system"), source=source, content=content)
        return having(turn=POSITIVE, step=POSITIVE, message=message)
    return migrating.system_message(reader)


def _tool_result(version: int, reader: int) -> Record:
    source = Coded("bad-source", having(kind=one_of("tool"), callId=CALL_ID).compared())
    content = ListOf(_block(version, reader, "tool"))
    result = {"toolCallId": CALL_ID, "isError": Optional(bool if reader >= 4 else SCALAR)}
    if version >= 4:
        fields = {"role": one_of("tool"), "content": content, **result}
        pairs = Check("toolCallId", lambda message: message.tool_call_id == message.source.call_id)
        rules = [Check("error", lambda data: data.error is None or data.message.is_error is True)]
    else:
        wrapper = having(type=one_of("tool-result"), content=content, **result).compared()
        fields = {"role": one_of("user"), "content": ListOf(wrapper, 1, 1)}
        pairs = Check("content", migrating.wraps_its_call)
        rules = [migrating.ERROR_IS_MARKED] if version else []
    return having(
        *rules,
        **(STEP if reader >= 4 else {}),
        message=having(pairs, id=MESSAGE_ID, source=source, **fields).compared(),
        error=Optional(Unchecked(having(name=_MAYBE, code=_MAYBE).compared())),
        meta=_UNREAD,
    ).compared()


def _request_header(version: int, reader: int) -> Record:
    config = having(**ROUTE, reasoningEffort=Optional(NAME), maxTokens=_UNREAD)
    rules: list[Check | When] = [migrating.DEFAULTS_HAVE_VALUES]
    defaults = Optional(migrating.ADAPTER_DEFAULTS)
    if not version:
        header = having(*rules, config=config, adapterDefaults=defaults, system=Optional(NOT_NULL))
        return having(Check("reason", lambda data: data.reason != "fallback"), header=header)
    rules += [
        Check("tools", lambda header: header.tools != []),
        Check("adapterDefaults", _has_no_empty_defaults),
    ]
    deferred = _UNREAD if reader < 4 else Optional(TRUE) if version >= 4 else Never
    tools = ListOf(Either(having(name=_MAYBE, deferLoading=deferred), SCALAR))
    rules.append(When(lambda header: type(header.tools) is list, having(tools=tools)))
    return having(
        header=having(
            *rules,
            config=config,
            adapterDefaults=defaults,
            system=Never,
            tools=Optional(Unchecked(tools)),
        ),
        reason=one_of("initial resume change series"),
        startsSeries=Optional(TRUE),
    )


def _assistant_data(version: int, reader: int) -> dict[str, Shape]:
    block = _block(version, reader, "assistant")
    source = having(kind=one_of("model"), **ROUTE, replayState=_UNREAD)
    message = having(
        id=MESSAGE_ID,
        role=one_of("assistant"),
        source=Coded("bad-source", source),
        content=ListOf(block),
    )
    counts = Either(having(), str | int | float | bool | list[Any]) if version >= 4 else NOT_NULL
    reply = {"message": message, "usage": Optional(counts), "interrupted": _MAYBE}
    if not version:
        return {"assistant/message": having(**reply)}
    if version < reader:
        streamed = {**STEP, "stream": migrating.stream_shape(block, str, NOT_NULL)}
        return {
            "assistant/message": having(**reply, **streamed),
            "assistant/attempt": having(**streamed),
        }
    searchable = Check("stream", _has_searchable_stream)
    return {
        "assistant/message": having(searchable, **reply, **STEP, stream=ANYTHING),
        "assistant/attempt": having(searchable, **STEP, stream=ANYTHING, usage=_UNREAD),
    }


def _has_searchable_stream(data: Any) -> bool:
    """It must be a list. With no `usage`, the token meter looks for one in it."""
    is_raw = type(data.stream) is Raw  # Decoding every stream would slow a scan by a tenth.
    if data.usage is not None:
        return memoryview(data.stream)[0] == _OPENS_LIST if is_raw else type(data.stream) is list
    stream = json.decode(data.stream) if is_raw else data.stream
    return type(stream) is list and all(
        record.get("type") != "chunk" or record.get("chunk") is not None
        if isinstance(record, dict)
        else record is not None
        for record in stream
    )


def _has_no_empty_defaults(header: Any) -> bool:
    defaults = header.adapter_defaults
    return defaults is None or bool(defaults.reasoning_effort or defaults.max_tokens)


def _for_the_rules_of_order(version: int, message: Record) -> dict[str, Shape]:
    """Only the newest release holds its own format to those rules."""
    owner = {"compactionId": NAME, "sourceCommandId": _MAYBE}
    shadowed = {"shadowedRange": _RANGE, "shadowedSeqs": list[COUNT], "shadowedTokenCount": _MAYBE}
    retry = {**STEP, "retryId": NAME, "retry": COUNT}
    blocks = ListOf(having(type=str))  # A migration renames the kinds that it does not know.
    failure = having(message=_MAYBE, code=_MAYBE, status=_MAYBE)
    reason = having(kind=NAME, error=Optional(Unchecked(failure)))
    dispatch: dict[str, Shape] = dict.fromkeys(("rootCallId", "parentCallId", "subCallId"), NAME)
    dispatch |= {"name": _MAYBE, "arguments": _UNREAD}
    titler = "dsh-session-title-llm"
    of_titler = Coded("bad-source", having(kind=one_of(titler)))
    title_prompt = having(
        Check("source", lambda m: titler in (m.source.kind, version < 4 and m.source.plugin)),
        role=one_of("user"),
        source=of_titler if version >= 4 else message.fields["source"],
        content=ListOf(having(type=one_of("text")), 1, 1),
    )
    return {
        "command/done": having(commandId=NAME, kind=_MAYBE, sourceEventSeq=Optional(COUNT)),
        "command/run": having(commandId=NAME),
        "compaction/end": having(**owner, turn=COUNT | None, error=_MAYBE),
        "compaction/prune": having(**shadowed),
        "compaction/start": having(**owner, turn=COUNT | None),
        "compaction/summary": having(
            **owner,
            **shadowed,
            **({} if version >= 4 else {"summary": blocks, "rawOutput": Optional(blocks)}),
        ),
        "llm/retry": having(**retry, provider=_MAYBE, policyKey=_MAYBE),
        "llm/retry-started": having(**retry),
        "request/context": having(),
        "session-log-deepseek/delivery-accepted": having(
            When(
                lambda data: data.session_format_version == version,
                having(sessionId=NAME, throughSeq=COUNT),
            ),
            sessionId=_MAYBE,
            throughSeq=_MAYBE,
            sessionFormatVersion=Optional(COUNT),
        ),
        "session/title": having(messageSeqs=list[COUNT], source=having(kind=_MAYBE)),
        "session/title-llm-request": having(
            messageSeqs=ListOf(COUNT, 1), messages=ListOf(title_prompt, 1, 1)
        ),
        "step/end": having(**STEP),
        "step/start": having(**STEP),
        "tool/call": having(**STEP, callId=CALL_ID, name=_MAYBE, arguments=_UNREAD),
        "tool/ptc-dispatch": having(**dispatch, content=_UNREAD if version >= 4 else blocks),
        "tool/ptc-dispatch-start": having(**dispatch),
        "turn/end": having(turn=COUNT, reason=Optional(Unchecked(reason), is_usual=True)),
        "turn/start": having(turn=COUNT),
    }


@cache
def data_shapes(version: int, reader: int) -> dict[str, Shape]:
    def message(role: str) -> Record:
        content = ListOf(_block(version, reader, role))
        return having(
            id=MESSAGE_ID, role=one_of(role), source=_source(version, reader), content=content
        )

    prompt = message("user")
    queued: Shape = NOT_NULL
    if reader >= 4:
        queued = having(
            id=_MAYBE,
            source=prompt.fields["source"],
            content=ListOf(having(type=str)) if version < 4 else _UNREAD,
        )
    shapes: dict[str, Shape] = {
        **dict.fromkeys(_READ_ON_OPENING.split(), NOT_NULL),
        **dict.fromkeys(("compaction/prune", "compaction/summary"), having(shadowedRange=_RANGE)),
        **_assistant_data(version, reader),
        "llm/retry": having(retry=ANYTHING),
        "llm/retry-started": having(turn=ANYTHING),
        "agent/inbox/spliced": having(
            target=one_of("next-turn next-step"),
            start=COUNT,
            removedCount=Optional(COUNT | None),
            inserted=ListOf(queued) if reader >= 4 else Literal[""] | list[NOT_NULL],
        ),
        "request/header": _request_header(version, reader),
        "tool/result": _tool_result(version, reader),
        "user/message": prompt,
    }
    if not version:
        reason = migrating.turn_end_reason(version, ANYTHING, ANYTHING, str)
        return shapes | {
            "assistant/chunk": having(chunk=NOT_NULL),
            "turn/end": Either(exactly(turn=POSITIVE, reason=reason), ANYTHING),
        }
    shapes |= {
        "session/end-seed": having(inherited=_MAYBE),
        "subagent/catalog": _CATALOG,
        "system/message": _system_message(version, reader),
    }
    if reader < 4:
        return shapes
    developer = having(
        Check("headerSeq", lambda data: _adds_tools(data.message) == (data.header_seq is not None)),
        turn=POSITIVE,
        step=POSITIVE,
        message=message("developer"),
        headerSeq=Optional(COUNT),
    )
    return shapes | _for_the_rules_of_order(version, prompt) | {"developer/message": developer}


def _adds_tools(message: Any) -> bool:
    return any(getattr(block, "type", None) == "tool-addition" for block in message.content)
