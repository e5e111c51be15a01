"""The data of each event in formats v0 to v2, as a migration demands it: every field, exactly."""

import re
from functools import cache
from typing import Annotated, Any, Literal

from msgspec import Meta

from dshlab.diagnosis.shapes import (
    ANYTHING,
    COUNT,
    INTEGER,
    NAME,
    POSITIVE,
    SCALAR,
    TRUE,
    ByTag,
    Check,
    Coded,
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

MESSAGE_ID = Coded("missing-message-id", NAME)
CALL_ID = Coded("empty-call-id", NAME)
STEP = {"turn": COUNT, "step": COUNT}
ROUTE = {"provider": NAME, "model": NAME}
_ONE = Literal[1]
_SIZE = {"width": POSITIVE, "height": POSITIVE}
_INSTANT = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$")]


def gaps_fit(members: str) -> Check:
    if members == "texts":
        return Check("dt", lambda run: len(run.dt) + 1 == len(run.texts))
    return Check("dt", lambda run: len(run.dt) + 1 == len(run.args))


def is_recovery_id(message: Any) -> bool:
    """Whether a result has the id that the harness gives one that it writes after a crash."""
    prefix = f"interrupted-tool-result-{message.source.call_id}-"
    return message.id.startswith(prefix) and bool(
        re.fullmatch("0|[1-9][0-9]*", message.id[len(prefix) :])
    )


def wraps_its_call(message: Any) -> bool:
    return bool(message.content[0].tool_call_id == message.source.call_id)


def _defaults_have_values(header: Any) -> bool:
    return header.adapter_defaults is None or all(
        getattr(header.config, name) is not None
        for name in ("reasoning_effort", "max_tokens")
        if getattr(header.adapter_defaults, name)
    )


ERROR_IS_MARKED = Check("error", lambda d: d.error is None or d.message.content[0].is_error is True)
DEFAULTS_HAVE_VALUES = Check("adapterDefaults", _defaults_have_values)
ADAPTER_DEFAULTS = exactly(reasoningEffort=Optional(TRUE), maxTokens=Optional(TRUE))
IMAGE = {
    "attachmentId": NAME,
    "mediaType": one_of("image/png image/jpeg image/webp image/gif"),
    "bytes": COUNT,
    **_SIZE,
    "name": Optional(str),
}
_BLOCKS = {
    "text": exactly(text=str),
    "reasoning": exactly(text=str),
    "image": exactly(attachment=exactly(**IMAGE, originalDimensions=Optional(exactly(**_SIZE)))),
    "file": exactly(attachment=exactly(attachmentId=NAME, name=str, bytes=COUNT)),
    "tool-call": exactly(id=CALL_ID, name=NAME, arguments=str),
}
_USAGE = exactly(
    inputTokens=COUNT,
    outputTokens=COUNT,
    **dict.fromkeys(
        ("totalTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens"), Optional(COUNT)
    ),
)
_FAILURE = exactly(
    message=NAME,
    code=NAME,
    status=Optional(Annotated[int, Meta(ge=100, le=599)]),
    providerRetryAfterMs=Optional(Annotated[float, Meta(gt=0)]),
    requestId=Optional(NAME),
)


def _tool_result(content: Shape) -> Record:
    return exactly(toolCallId=CALL_ID, content=content, isError=Optional(bool))


def _block(reader: int) -> ByTag:
    """From v4 a `tool-result` block has no place but as the wrapper of a result."""
    if reader >= 4:
        return ByTag("type", _BLOCKS)
    inner = ByTag("type", {**_BLOCKS, "tool-result": _tool_result(list)})
    return ByTag("type", {**_BLOCKS, "tool-result": _tool_result(ListOf(inner))})


def _plugin_source(version: int, name: Shape = NAME) -> Record:
    def has_form_but(form: str) -> Any:
        return lambda source: source.form not in (None, form)

    section = exactly(name=NAME, text=str)
    compaction_id = Optional(NAME) if version == 0 else NAME
    return exactly(
        When(lambda s: s.plugin == "compact", having(compactionId=compaction_id)),
        When(lambda s: s.plugin != "compact", having(compactionId=Never, sourceCommandId=Never)),
        When(lambda s: s.form == "snapshot", having(sections=ListOf(section))),
        When(lambda s: s.form == "notice", having(summary=str)),
        When(has_form_but("snapshot"), having(sections=Never)),
        When(has_form_but("notice"), having(summary=Never)),
        plugin=name,
        form=Optional(one_of("instructions catalog snapshot notice relay recall")),
        sections=Optional(ANYTHING),
        summary=Optional(ANYTHING),
        compactionId=Optional(NAME),
        sourceCommandId=Optional(NAME),
    )


def _session_reference(version: int) -> Record:
    counts = "originalMessages retainedMessages omittedMessages omittedBytes inputIndex"
    reference = exactly(
        Check(
            "omittedMessages",
            lambda r: r.omitted_messages == r.original_messages - r.retained_messages,
        ),
        Check("truncated", lambda r: r.truncated == bool(r.omitted_messages or r.omitted_bytes)),
        sessionId=NAME,
        label=str,
        capturedThroughSeq=COUNT | None,
        compacted=bool,
        truncated=bool,
        capturedFormatVersion=Optional(Literal[1, version]) if version else Never,
        **dict.fromkeys(counts.split(), COUNT),
    )
    in_order = Check(
        "references",
        lambda s: (
            [each.input_index for each in s.references]
            == list(range(len({each.session_id for each in s.references})))
        ),
    )
    return exactly(in_order, form=one_of("recall"), version=_ONE, references=ListOf(reference, 1))


def _sources(version: int) -> dict[str, Record]:
    relay = exactly(form=one_of("relay"), senderSessionId=NAME)
    notice = {"form": one_of("notice"), "summary": str}
    change = exactly(action=one_of("set replace remove"), scope=str, path=str, digest=Optional(str))
    return {
        "user": exactly(rpcId=Optional(NAME), clientTimeZone=Optional(NAME)),
        "plugin": _plugin_source(version),
        "model": exactly(**ROUTE, replayState=Optional(ANYTHING)),
        "tool": exactly(callId=CALL_ID),
        "agent-instructions": exactly(
            form=one_of("instructions"),
            changes=ListOf(change),
            baseline=Optional(TRUE),
            baselineIdentity=Optional(NAME),
        ),
        "session-reference": _session_reference(version),
        "team-message": exactly(teamId=NAME, messageId=NAME, senderId=NAME, senderName=str),
        "goal": exactly(
            Check("round", lambda source: (source.round == 0) == (source.change is not None)),
            goalId=NAME,
            revision=POSITIVE,
            round=COUNT,
            change=Optional(_GOAL_CHANGE) if version < 2 else Never,
        ),
        "skill-invocation": exactly(name=NAME, form=one_of("instructions")),
        "skill-catalog": exactly(
            form=one_of("catalog"),
            entries=ListOf(exactly(name=NAME, description=str)),
            update=Optional(TRUE),
        ),
        **dict.fromkeys(("coordinator", "subagent-report", "agent-message"), relay),
        "subagent-settled": exactly(**notice, senderSessionId=NAME),
        "webhook": exactly(**notice, provider=NAME, source=NAME, deliveryId=NAME, ruleId=NAME),
    }


_GOAL = exactly(
    Check("blockedReason", lambda g: (g.phase == "blocked") == (g.blocked_reason is not None)),
    id=NAME,
    revision=POSITIVE,
    objective=NAME,
    phase=one_of("active paused blocked complete"),
    maxGoalRounds=POSITIVE,
    blockedReason=Optional(exactly(code=NAME, message=NAME)),
)
_GOAL_FIELDS = {"kind": one_of("goal/change"), "version": _ONE}
_GOAL_CHANGE = ByTag(
    "operation",
    {
        "clear": exactly(
            **_GOAL_FIELDS, cleared=exactly(id=NAME, revision=POSITIVE), clearedAt=COUNT
        ),
        **dict.fromkeys(
            ("create", "edit", "pause", "resume", "complete", "block"),
            exactly(
                **_GOAL_FIELDS, goal=_GOAL, roundsStarted=COUNT, createdAt=COUNT, updatedAt=COUNT
            ),
        ),
    },
)
_SCHEDULED = {"id": NAME, "prompt": NAME, "scheduledAt": _INSTANT}
_SCHEDULE = ByTag(
    "kind",
    {
        "at": exactly(**_SCHEDULED),
        "after": exactly(**_SCHEDULED, afterSeconds=POSITIVE),
        "every": exactly(**_SCHEDULED, everySeconds=Annotated[int, Meta(ge=300)]),
    },
)
_TOOL_FILTER = exactly(
    Check("allow", lambda f: f.allow is not None or f.deny is not None, "missing"),
    allow=Optional(ListOf(NAME)),
    deny=Optional(ListOf(NAME)),
)
_DESCRIBED = {"version": Literal[3], "provider": NAME}
_DESCRIPTOR = ByTag(
    "mode",
    {
        "one-shot": exactly(**_DESCRIBED, label=Optional(str)),
        "continuable": exactly(
            Check("agentModel", lambda d: (d.agent_provider is None) == (d.agent_model is None)),
            **_DESCRIBED,
            label=NAME,
            toolFilter=Optional(_TOOL_FILTER),
            **dict.fromkeys(
                ("agentProvider", "agentModel", "agentReasoningEffort", "persona"), Optional(NAME)
            ),
        ),
    },
)
_TEAM = {"version": _ONE, "teamId": NAME}
_WORKFLOW_AGENT = {"runId": NAME, "seq": POSITIVE}
_HOOK = {"turn": COUNT, "point": NAME, "handlerId": NAME}
_DELEGATED = Optional(one_of("delegation"))
_DISPATCH = {
    **dict.fromkeys(("rootCallId", "parentCallId", "subCallId", "name"), NAME),
    "arguments": ANYTHING,
}
_SHADOWED = {
    "shadowedRange": exactly(start=COUNT, end=COUNT),
    "shadowedSeqs": list[COUNT],
    "shadowedTokenCount": COUNT,
}
_SEARCH_PROMPT = exactly(
    role=one_of("user"), content=ListOf(exactly(type=one_of("text"), text=str), 1, 1)
)
_SEARCH_TOOL = exactly(
    type=one_of("web_search_20250305"), name=one_of("web_search"), max_uses=POSITIVE
)
_FEEDBACK = exactly(
    messageId=str,
    rating=one_of("positive negative"),
    version=str,
    createdAt=COUNT,
    updatedAt=COUNT,
    note=Optional(str),
)

_SAME_IN_EVERY_FORMAT = {
    "agent-preset/selected": exactly(agentPreset=str),
    "approval/asked": exactly(id=NAME, toolName=NAME, callId=Optional(NAME), reason=Optional(str)),
    "approval/decided": exactly(
        id=NAME, outcome=one_of("allowed-once rejected cancelled unavailable")
    ),
    "approval/policy": exactly(policy=one_of("ask never"), source=_DELEGATED),
    "command/done": exactly(
        commandId=NAME,
        kind=one_of("success error"),
        text=Optional(str),
        sourceEventSeq=Optional(COUNT),
    ),
    "command/run": exactly(
        commandId=NAME, name=NAME, source=exactly(kind=one_of("user")), args=Optional(str)
    ),
    "compaction/prune": exactly(**_SHADOWED),
    "feedback/message-delete": exactly(sessionId=str, messageId=str),
    "feedback/message-put": exactly(sessionId=str, item=_FEEDBACK),
    "feedback/record": exactly(text=NAME),
    "goal/change": _GOAL_CHANGE,
    "hook/invoked": exactly(**_HOOK, dialect=one_of("claude-code codex"), matcher=Optional(str)),
    "hook/result": exactly(
        **_HOOK,
        decision=NAME,
        durationMs=Annotated[float, Meta(ge=0)],
        exitCode=Optional(INTEGER),
        stderrSummary=Optional(str),
    ),
    "llm/retry-started": exactly(**STEP, retryId=NAME, retry=POSITIVE),
    "model/selection": exactly(**ROUTE, reasoningEffort=Optional(NAME)),
    "permission/preset": Coded("migration-refused", exactly(preset=NAME)),
    "plan/mode": exactly(active=bool),
    "request/context": exactly(**ROUTE, contextWindow=Optional(POSITIVE)),
    "sandbox/mode": exactly(
        mode=one_of("read-only workspace-write danger-full-access"), source=_DELEGATED
    ),
    "schedule/change": ByTag(
        "operation",
        {
            "create": exactly(version=_ONE, schedule=_SCHEDULE),
            "delete": exactly(version=_ONE, id=NAME),
            "dispatch": exactly(version=_ONE, id=NAME, acceptedAt=Optional(_INSTANT)),
        },
    ),
    "session/title": exactly(
        title=NAME,
        messageSeqs=list[COUNT],
        source=ByTag(
            "kind",
            {
                "provider": exactly(provider=NAME, model=Optional(exactly(**ROUTE))),
                **dict.fromkeys(("fallback", "user"), exactly()),
            },
        ),
    ),
    "step/end": exactly(**STEP),
    "step/start": exactly(**STEP),
    "subagent/descriptor": Coded("migration-refused", _DESCRIPTOR),
    "subagent/model-selection-policy": exactly(
        Check(
            "allowedModels",
            lambda d: (
                len({(m.provider, m.model) for m in d.allowed_models}) == len(d.allowed_models)
            ),
        ),
        allowedModels=ListOf(exactly(**ROUTE), 1),
    ),
    "team/member": exactly(
        **_TEAM,
        member=exactly(
            id=NAME,
            **dict.fromkeys(("name", "description", "provider"), str),
            context=one_of("fresh fork"),
            phase=one_of("provisioning active failed"),
            error=Optional(str),
        ),
    ),
    "team/message/delivered": exactly(**_TEAM, messageId=NAME, targetId=NAME),
    "team/task": exactly(
        **_TEAM,
        task=exactly(
            id=NAME,
            revision=POSITIVE,
            subject=str,
            description=str,
            status=one_of("pending in_progress completed deleted"),
            blockedBy=ListOf(NAME),
            writeScopes=list[str],
            ownerId=Optional(NAME),
        ),
    ),
    "todo/write": exactly(
        todos=ListOf(exactly(content=str, status=one_of("pending in_progress completed")))
    ),
    "tool-workflow/agent-end": exactly(
        **_WORKFLOW_AGENT, outcome=one_of("completed failed cancelled")
    ),
    "tool-workflow/agent-start": exactly(
        **_WORKFLOW_AGENT, label=str, childId=NAME, phase=Optional(str)
    ),
    "tool-workflow/run-end": exactly(runId=NAME, stopReason=one_of("completed cancelled error")),
    "tool-workflow/run-start": exactly(runId=NAME, name=NAME),
    "tool/call": exactly(**STEP, callId=CALL_ID, name=NAME, arguments=str),
    "tool/code-dispatch-start": exactly(**_DISPATCH),
    "web/deepseek-search-llm-request": exactly(
        endpoint=NAME,
        apiVersion=NAME,
        body=exactly(
            model=NAME,
            max_tokens=POSITIVE,
            messages=ListOf(_SEARCH_PROMPT, 1, 1),
            tools=ListOf(_SEARCH_TOOL, 1, 1),
        ),
    ),
}


def chunk_shape(block: Shape, block_type: Shape, usage: Shape, *, is_event: bool) -> ByTag:
    """A migration packs a delta that is an event. The rest must only assemble into the reply."""
    index, text = (COUNT, str) if is_event else (Optional(SCALAR), Optional(SCALAR))
    delta = having(index=index, text=text)
    return ByTag(
        "type",
        {
            "block-start": having(index=Optional(SCALAR), blockType=block_type),
            "text-delta": delta,
            "reasoning-delta": delta,
            "tool-call-delta": having(
                index=index,
                id=text,
                name=Optional(str if is_event else SCALAR),
                argumentsDelta=text,
            ),
            "block-end": having(index=Optional(SCALAR), block=block),
            "usage": having(usage=Optional(Unchecked(usage))),
            "finish": having(
                reason=Optional(Unchecked(having(kind=Optional(SCALAR)))),
                replayState=Optional(ANYTHING),
            ),
        },
    )


def stream_shape(block: Shape, block_type: Shape, usage: Shape) -> ListOf:
    """Every migration expands each reply's stream, and assembles the reply again from it."""
    run = {"time0": INTEGER, "index": COUNT, "dt": list[int]}
    texts = exactly(gaps_fit("texts"), **run, texts=list[str])
    records = {
        "chunk": exactly(time=INTEGER, chunk=chunk_shape(block, block_type, usage, is_event=False)),
        "text-chunks": texts,
        "reasoning-chunks": texts,
        "tool-call-chunks": exactly(
            gaps_fit("args"), **run, id=CALL_ID, name=Optional(NAME), args=list[str]
        ),
    }
    return ListOf(ByTag("type", records))


def turn_end_reason(version: int, failure: Shape, cause: Shape, other: Shape) -> ByTag:
    """Builds before the first release wrote some reasons differently, and v0 allows those."""
    reasons = dict.fromkeys(("completed", "blocked", "max-tokens", "interrupted"), exactly())
    if version:
        reasons |= {"aborted": exactly(reason=cause), "error": exactly(error=failure)}
        return ByTag("kind", reasons, having(kind=other))
    older = exactly(kind=str, step=COUNT, failure=failure)
    oldest = exactly(kind=str, step=COUNT, message=str, code=Optional(str))
    reasons["error"] = having(
        When(lambda reason: reason.error is not None, exactly(kind=str, error=failure)),
        When(lambda reason: reason.error is None and reason.failure is not None, older),
        When(lambda reason: reason.error is None and reason.failure is None, oldest),
        error=Optional(failure),
        failure=Optional(ANYTHING),
    ).compared()
    reasons |= {"aborted": exactly(reason=Optional(cause)), "disposed": exactly()}
    return ByTag("kind", reasons, having(kind=other))


def system_message(reader: int) -> Record:
    """Format v3 holds its system messages to these rules, even when it is not migrated."""
    author = one_of("@deepseek-ai/dsh-system-prompt") if reader >= 4 else NAME
    source = ByTag("kind", {"plugin": _plugin_source(3, author)})
    block = ByTag("type", _block(reader).variants | {"file": having()}, having(type=NAME))
    message = exactly(
        id=MESSAGE_ID,
        role=one_of("system"),
        source=Coded("bad-source", source),
        content=ListOf(block),
    )
    return exactly(turn=POSITIVE, step=POSITIVE, message=message)


@cache
def data_shapes(version: int, reader: int) -> dict[str, Shape]:
    block = _block(reader)
    block_type = one_of(" ".join(block.variants))
    content = ListOf(block)
    sources = _sources(version)

    def message(role: str, *kinds: str, rules: tuple[Check, ...] = (), **fields: Shape) -> Record:
        allowed = {kind: sources[kind] for kind in kinds or sources}
        source = ByTag("kind", allowed)
        usual = {"role": one_of(role), "content": content, "source": Coded("bad-source", source)}
        return exactly(*rules, id=MESSAGE_ID, **usual | fields)

    added_in_v1 = NAME if version else Optional(NAME)
    compaction = {"compactionId": added_in_v1, "sourceCommandId": Optional(NAME)}
    stream = {"stream": stream_shape(block, block_type, _USAGE)} if version >= 2 else {}
    cause = ByTag(
        "kind",
        {
            "hook": exactly(reason=str),
            **dict.fromkeys(("user", "parent", "disposed", "legacy"), exactly()),
        },
    )
    config = exactly(
        **ROUTE,
        reasoningEffort=Optional(NAME),
        temperature=Optional(float),
        maxTokens=Optional(POSITIVE),
        stop=Optional(list[str]),
    )
    return _SAME_IN_EVERY_FORMAT | {
        "agent/inbox/spliced": exactly(
            target=one_of("next-turn next-step"),
            start=COUNT,
            inserted=ListOf(message("user")),
            removedCount=Optional(COUNT),
            outcome=Optional(one_of("canceled")),
        ),
        "assistant/attempt": exactly(turn=POSITIVE, step=POSITIVE, **stream),
        "assistant/chunk": having(
            turn=SCALAR, step=SCALAR, chunk=chunk_shape(block, block_type, _USAGE, is_event=True)
        ),
        "assistant/message": exactly(
            **STEP,
            message=message("assistant", "model"),
            usage=Optional(_USAGE),
            interrupted=Optional(TRUE),
            **stream,
        ),
        "compaction/end": exactly(**compaction, turn=COUNT | None, error=Optional(str)),
        "compaction/start": exactly(**compaction, turn=COUNT | None),
        "compaction/summary": exactly(
            Check("rawOutput", lambda d: d.raw_output is not None or not d.llm_stream_call),
            **compaction,
            **_SHADOWED,
            **ROUTE,
            summary=content,
            maxTokens=Optional(COUNT),
            usage=Optional(_USAGE),
            rawOutput=Optional(content),
            llmStreamCall=Optional(TRUE),
        ),
        "llm/retry": exactly(
            Check(
                "maxRetries",
                lambda d: (
                    d.retry <= (d.max_retries or 0) if d.mode == "normal" else not d.max_retries
                ),
            ),
            **STEP,
            retryId=added_in_v1,
            provider=NAME,
            mode=one_of("normal always"),
            policyKey=NAME,
            retry=POSITIVE,
            delayMs=Annotated[float, Meta(ge=0, le=2**31 - 1)],
            failure=_FAILURE,
            maxRetries=Optional(POSITIVE),
        ),
        "request/header": exactly(
            header=exactly(
                DEFAULTS_HAVE_VALUES,
                config=config,
                adapterDefaults=Optional(ADAPTER_DEFAULTS),
                system=Optional(str),
                tools=Optional(ListOf(exactly(name=NAME, description=str, parameters=having()))),
                messagePrefix=Never if version else Optional(ListOf(ANYTHING)),
            ),
            reason=one_of("initial resume change series"),
            startsSeries=Optional(TRUE),
        ),
        "session-log-deepseek/delivery-accepted": exactly(
            When(
                lambda data: (data.session_format_version or 0) == version,
                having(sessionId=NAME, throughSeq=COUNT),
            ),
            sessionId=SCALAR,
            throughSeq=SCALAR,
            sessionFormatVersion=Optional(COUNT) if version else Never,
        ),
        "session/end-seed": exactly(inherited=Optional(TRUE) if version >= 2 else Never),
        "session/title-llm-request": exactly(
            Check("messages", lambda d: d.messages[0].source.plugin == "dsh-session-title-llm"),
            titleProvider=NAME,
            messageSeqs=ListOf(COUNT, 1),
            route=exactly(**ROUTE),
            system=str,
            messages=ListOf(
                message(
                    "user", "plugin", content=ListOf(exactly(type=one_of("text"), text=str), 1, 1)
                ),
                1,
                1,
            ),
            maxTokens=POSITIVE,
        ),
        "team/message/queued": exactly(
            **_TEAM,
            message=exactly(
                **dict.fromkeys(("id", "senderId", "targetId"), NAME),
                senderName=str,
                delivery=one_of("quiet wakeup"),
                content=content,
            ),
        ),
        "tool/code-dispatch": exactly(**_DISPATCH, isError=bool, content=content),
        "tool/result": exactly(
            Check("message.content", lambda data: wraps_its_call(data.message)),
            ERROR_IS_MARKED,
            Check(
                "message.id",
                lambda d: (
                    not d.error or d.error.code != "TOOL_NOT_STARTED" or is_recovery_id(d.message)
                ),
            ),
            **STEP,
            message=message(
                "user",
                "tool",
                content=ListOf(ByTag("type", {"tool-result": _tool_result(content)}), 1, 1),
            ),
            error=Optional(exactly(name=NAME, code=NAME)),
            meta=Optional(ANYTHING),
        ),
        "turn/end": exactly(turn=POSITIVE, reason=turn_end_reason(version, _FAILURE, cause, NAME)),
        "turn/start": exactly(
            turn=COUNT, trigger=Never if version else Optional(having(kind=NAME))
        ),
        "user/message": message("user"),
    }
