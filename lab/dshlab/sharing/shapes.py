"""The list of what a twin may keep: the harness's own keys, words and numbers, each in its place.

A shape is one of:
- a dict: an object with these keys. Any other key gets an alias, and its value is OPAQUE
- a list of one shape: an array
- a frozenset: a string that is kept if it is one of these words, and else gets an alias
- a Tagged, or a Treat, which says how a value is treated

A value of another type than its shape expects is OPAQUE.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

from dshlab.log.legacy import LEGACY_TYPES

Shape = Any


class Treat(Enum):
    OPAQUE = auto()  # Any JSON. Only its nesting and its size are kept.
    NUMBER = auto()  # Kept: a number, true, false, or arrays of those.
    ID = auto()  # An alias.
    TEXT = auto()  # Filler.
    RESULT_TEXT = auto()  # Filler, but for the sentence that migration compares.
    ERROR_TEXT = auto()  # Filler, but for the words that mark the scheduler's crash.
    ARGUMENTS = auto()
    DELTA = auto()  # A piece of streamed text. It is filled when the reply is whole.
    MESSAGE_ID = auto()  # An alias. Some ids are built from another id and a seq.
    ATTACHMENT_ID = auto()
    FILE_BYTES = auto()  # Rounded, as an exact size can identify a file.
    DIRECTORY = auto()
    INSTANT = auto()
    TIME_ZONE = auto()
    AGENT_PRESET = auto()
    SURFACE_OP = auto()  # The word `append`, or a REPLACEMENT.
    CONTENT = auto()  # An array of BLOCK, which may hold blocks again.


class Tagged(NamedTuple):
    """An object whose shape depends on the word under one key."""

    key: str
    shapes: dict[str, dict[str, Shape]]
    otherwise: dict[str, Shape]


def words(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


def fields(
    numbers: str = "", *, ids: str = "", texts: str = "", opaque: str = "", **others: Shape
) -> dict[str, Shape]:
    named = {Treat.NUMBER: numbers, Treat.ID: ids, Treat.TEXT: texts, Treat.OPAQUE: opaque}
    return {key: rule for rule, keys in named.items() for key in keys.split()} | others


def _each(names: str, shape: Shape) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), shape)


AGENT_PRESETS = words("standard code ptc cordis minimal")
_PROVIDER = words("deepseek-official deepseek-account")
_MODEL = words("deepseek-v4-flash deepseek-v4-pro deepseek-v4-flash-vision-exp deepseek-flash")
_EFFORT = words("off none minimal low medium high xhigh max")
_ROUTE = fields(provider=_PROVIDER, model=_MODEL)
_SANDBOX_MODES = words("read-only workspace-write danger-full-access")
_DELEGATION = words("delegation")

_ERROR_CODES = words("""
    ABORTED ACCOUNT_QUOTA ATTACHMENT_CORRUPT ATTACHMENT_NOT_FOUND AUTH CONTEXT_WINDOW_EXCEEDED
    EMPTY_RESPONSE IMAGE_OFFLOAD_REQUIRED INVALID_CREDENTIAL INVALID_REPLAY_STATE INVALID_REQUEST
    INVALID_RESPONSE LLM_STREAM_IDLE_TIMEOUT MALFORMED_RESPONSE MISSING_CREDENTIAL
    MODEL_UNSUPPORTED NO_ADAPTER PI_AI_ERROR QUOTA RATE_LIMIT REQUEST_EXTENSION SERVER
    STREAM_CLOSED TIMEOUT TOOL_NOT_STARTED TOOL_OUTCOME_UNKNOWN TRANSPORT UNKNOWN UNKNOWN_MODEL
    UNSUPPORTED_CONTENT UNSUPPORTED_OPTION UNSUPPORTED_REASONING_EFFORT
""")
_FAILURE = fields(
    "status providerRetryAfterMs", ids="requestId", message=Treat.ERROR_TEXT, code=_ERROR_CODES
)
_USAGE = fields(
    "inputTokens outputTokens totalTokens cacheReadTokens cacheWriteTokens reasoningTokens"
)

_ATTACHMENT = fields(
    "width height",
    opaque="name",
    attachmentId=Treat.ATTACHMENT_ID,
    bytes=Treat.FILE_BYTES,
    mediaType=words("image/png image/jpeg image/webp image/gif"),
    originalDimensions=fields("width height"),
)
BLOCK = Tagged(
    "type",
    {
        "text": fields(text=Treat.RESULT_TEXT),
        "reasoning": fields(texts="text"),
        "tool-call": fields(ids="id name", arguments=Treat.ARGUMENTS),
        "tool-result": fields("isError", ids="toolCallId", content=Treat.CONTENT),
        **_each("image file", fields("offloaded", attachment=_ATTACHMENT)),
        **_each("tool-addition tool-removal", fields(ids="toolName", opaque="tool")),
    },
    {},
)
_BLOCK_TYPES = frozenset(BLOCK.shapes)
_REPLAY_STATE = fields(
    response=fields("version", kind=words("deepseek-messages"), model=_MODEL),
    blocks=[fields(texts="signature", type=_BLOCK_TYPES)],
)

_GOAL_CHANGE = fields(
    "version roundsStarted createdAt updatedAt clearedAt",
    kind=words("goal/change"),
    operation=words("create edit pause resume complete block clear"),
    cleared=fields("revision", ids="id"),
    goal=fields(
        "revision maxGoalRounds",
        ids="id",
        texts="objective",
        phase=words("active paused blocked complete"),
        blockedReason=fields(ids="code", texts="message"),
    ),
)

# Stock plugins, as `source.plugin` until v3 and as `source.kind` from v4.
_PRODUCERS = """
    @deepseek-ai/dsh-system-prompt agent-instructions agent-message compact compact-basic
    compact-checkpoint coordinator cordis-host-runner dsh-compaction-basic dsh-session-title-llm
    goal hooks-claude-code hooks-codex model-selection plan-mode ptc-mode repeat-tool-reminder
    runtime-context schedule session-reference skill-catalog skill-invocation subagent-report
    subagent-settled system-prompt team-message time-context tmux-context tool-cordis tool-goal
    tool-jobs tool-registry tools-code-mode tools-ptc user-approval user-question-reply webhook
    working-directory
"""
_ANY_SOURCE = fields(
    ids="callId compactionId sourceCommandId senderSessionId",
    texts="summary",
    plugin=words(_PRODUCERS),
    form=words("instructions catalog snapshot notice relay recall"),
    sections=[fields(ids="name", texts="text")],
)
_SOURCE_FIELDS = {
    **_each(f"plugin tool {_PRODUCERS}", {}),
    "user": fields(ids="rpcId", clientTimeZone=Treat.TIME_ZONE),
    "model": fields(**_ROUTE, replayState=_REPLAY_STATE),
    "goal": fields("revision round", ids="goalId", change=_GOAL_CHANGE),
    "team-message": fields(ids="teamId messageId senderId senderName"),
    "skill-invocation": fields(ids="name"),
    "skill-catalog": fields("update", entries=[fields(ids="name", texts="description")]),
    "webhook": fields(ids="provider source deliveryId ruleId"),
    "agent-instructions": fields(
        "baseline",
        ids="baselineIdentity",
        changes=[fields(ids="scope path digest", action=words("set replace remove"))],
    ),
    "session-reference": fields(
        "version",
        references=[
            fields(
                "capturedThroughSeq capturedFormatVersion compacted originalMessages inputIndex "
                "retainedMessages omittedMessages omittedBytes truncated",
                ids="sessionId",
                texts="label",
            )
        ],
    ),
}
_MESSAGE = fields(
    "isError",
    ids="toolCallId",
    id=Treat.MESSAGE_ID,
    role=words("system developer user assistant tool"),
    content=Treat.CONTENT,
    source=Tagged(
        "kind", {kind: _ANY_SOURCE | own for kind, own in _SOURCE_FIELDS.items()}, _ANY_SOURCE
    ),
)

_CHUNK = Tagged(
    "type",
    {
        "block-start": fields("index", blockType=_BLOCK_TYPES),
        **_each("text-delta reasoning-delta", fields("index", text=Treat.DELTA)),
        "tool-call-delta": fields("index", ids="id name", argumentsDelta=Treat.DELTA),
        "block-end": fields("index", block=BLOCK),
        "usage": fields(usage=_USAGE),
        "finish": fields(
            reason=fields(kind=words("stop tool-calls max-tokens aborted error"), failure=_FAILURE),
            replayState=_REPLAY_STATE,
        ),
    },
    {},
)
_RUN = fields("turn step index dt time0")
_RUNS = {
    **_each("text-chunks reasoning-chunks", _RUN | {"texts": Treat.DELTA}),
    "tool-call-chunks": _RUN | fields(ids="id name", args=Treat.DELTA),
}
_STREAM = [Tagged("type", {"chunk": fields("time", chunk=_CHUNK), **_RUNS}, {})]

_TURN_END_REASON = fields(
    "step",
    kind=words("completed error aborted blocked max-tokens interrupted forked disposed"),
    reason=fields(texts="reason", kind=words("user parent disposed legacy hook")),
    error=_FAILURE,
    failure=_FAILURE,
    message=Treat.ERROR_TEXT,
    code=_ERROR_CODES,
)
_REQUEST_HEADER = fields(
    texts="system",
    config=fields("temperature maxTokens", **_ROUTE, reasoningEffort=_EFFORT, stop=[Treat.ID]),
    adapterDefaults=fields("reasoningEffort maxTokens"),
    tools=[fields("deferLoading", ids="name", opaque="description parameters")],
    messagePrefix=[_MESSAGE],
)
_SHADOWED = fields("shadowedSeqs shadowedTokenCount", shadowedRange=fields("start end"))
_SUBAGENT_MODES = words("one-shot continuable external unknown")
_JOB = fields(
    "startedAt finishedAt",
    ids="jobId owner kind",
    texts="label detail",
    opaque="toolCall",
    status=words("running stopping completed failed killed"),
)

_EVENT_DATA: dict[str, Shape] = {
    **_RUNS,
    "turn/start": fields("turn", trigger=fields(ids="kind")),
    "turn/end": fields("turn", reason=_TURN_END_REASON),
    **_each("step/start step/end", fields("turn step")),
    "user/message": _MESSAGE | fields("turn", message=_MESSAGE),
    **_each("system/message developer/message", fields("turn step headerSeq", message=_MESSAGE)),
    "assistant/chunk": fields("turn step", chunk=_CHUNK),
    **_each(
        "assistant/message assistant/attempt",
        fields(
            "turn step interrupted",
            message=_MESSAGE,
            usage=_USAGE,
            stream=_STREAM,
            content=Treat.CONTENT,
            provenance=_SOURCE_FIELDS["model"],
        ),
    ),
    "tool/call": fields("turn step", ids="callId name", arguments=Treat.ARGUMENTS),
    "tool/result": fields(
        "turn step isError",
        ids="callId",
        opaque="meta",
        message=_MESSAGE,
        content=Treat.CONTENT,
        error=fields(name=words("ToolNotStartedError ToolOutcomeUnknownError"), code=_ERROR_CODES),
    ),
    **_each(
        "tool/code-dispatch tool/code-dispatch-start tool/ptc-dispatch tool/ptc-dispatch-start",
        fields(
            "isError",
            ids="rootCallId parentCallId subCallId name",
            opaque="arguments",
            content=Treat.CONTENT,
        ),
    ),
    "request/header": fields(
        "startsSeries",
        header=_REQUEST_HEADER,
        reason=words("initial resume change series fallback"),
    ),
    "request/context": fields("contextWindow", **_ROUTE),
    **_each(
        "compaction/start compaction/end",
        fields("turn", ids="compactionId sourceCommandId", error=Treat.ERROR_TEXT),
    ),
    "compaction/prune": _SHADOWED,
    "compaction/summary": _SHADOWED
    | fields(
        "maxTokens llmStreamCall",
        ids="compactionId sourceCommandId",
        **_ROUTE,
        summary=Treat.CONTENT,
        rawOutput=Treat.CONTENT,
        usage=_USAGE,
    ),
    "image/offload": fields(targets=[fields("seq imageIndexes")]),
    "agent/inbox/spliced": fields(
        "start removedCount",
        target=words("next-turn next-step"),
        inserted=[_MESSAGE],
        outcome=words("canceled"),
    ),
    "agent-preset/selected": fields(agentPreset=Treat.AGENT_PRESET),
    "approval/asked": fields(ids="id toolName callId", texts="reason"),
    "approval/decided": fields(
        ids="id", outcome=words("allowed-once rejected cancelled unavailable")
    ),
    "approval/policy": fields(policy=words("ask never"), source=_DELEGATION),
    "command/run": fields(
        ids="commandId", texts="args", name=words("compact"), source=fields(kind=words("user"))
    ),
    "command/done": fields(
        "sourceEventSeq", ids="commandId", texts="text", kind=words("success error")
    ),
    "deliverables/presented": fields("turn", ids="callId", opaque="files"),
    "feedback/record": fields(texts="text"),
    "feedback/message-delete": fields(ids="sessionId", messageId=Treat.MESSAGE_ID),
    "feedback/message-put": fields(
        ids="sessionId",
        item=fields(
            "createdAt updatedAt",
            ids="version",
            texts="note",
            messageId=Treat.MESSAGE_ID,
            rating=words("positive negative"),
        ),
    ),
    "goal/change": _GOAL_CHANGE,
    **_each(
        "hook/invoked hook/result",
        fields(
            "turn exitCode durationMs",
            ids="point handlerId decision",
            texts="matcher stderrSummary",
            dialect=words("claude-code codex"),
        ),
    ),
    **_each("job/registered job/settled", _JOB),
    **_each(
        "llm/retry llm/retry-started",
        fields(
            "turn step retry maxRetries delayMs",
            ids="retryId policyKey",
            provider=_PROVIDER,
            mode=words("normal always"),
            failure=_FAILURE,
        ),
    ),
    "model/selection": fields(**_ROUTE, reasoningEffort=_EFFORT),
    "permission/preset": fields(preset=_SANDBOX_MODES | words("auto custom")),
    "plan/mode": fields("active"),
    "sandbox/mode": fields(mode=_SANDBOX_MODES, source=_DELEGATION),
    "schedule/change": fields(
        "version",
        ids="id",
        operation=words("create delete dispatch"),
        acceptedAt=Treat.INSTANT,
        schedule=fields(
            "afterSeconds everySeconds",
            ids="id",
            texts="prompt title",
            kind=words("after at every"),
            scheduledAt=Treat.INSTANT,
        ),
    ),
    "session/end-seed": fields("inherited"),
    "session/title": fields(
        "messageSeqs",
        texts="title",
        source=fields(ids="provider", kind=words("provider fallback user"), model=_ROUTE),
    ),
    "session/title-llm-request": fields(
        "messageSeqs maxTokens",
        ids="titleProvider",
        texts="system",
        route=_ROUTE,
        messages=[_MESSAGE],
    ),
    "session-log-deepseek/delivery-accepted": fields(
        "throughSeq sessionFormatVersion", ids="sessionId"
    ),
    "subagent/catalog": fields(
        "version childCreatedAt", ids="childId", texts="label", mode=_SUBAGENT_MODES
    ),
    "subagent/descriptor": fields(
        "version",
        texts="label persona",
        mode=_SUBAGENT_MODES,
        provider=words("fork spawn"),
        agentProvider=_PROVIDER,
        agentModel=_MODEL,
        agentReasoningEffort=_EFFORT,
        toolFilter=fields(allow=[Treat.ID], deny=[Treat.ID]),
    ),
    "subagent/model-selection-policy": fields(allowedModels=[_ROUTE]),
    "team/member": fields(
        "version",
        ids="teamId",
        member=fields(
            ids="id name provider",
            texts="description error",
            context=words("fresh fork"),
            phase=words("provisioning active failed"),
        ),
    ),
    "team/message/delivered": fields("version", ids="teamId messageId targetId"),
    "team/message/queued": fields(
        "version",
        ids="teamId",
        message=fields(
            ids="id senderId senderName targetId",
            delivery=words("quiet wakeup"),
            content=Treat.CONTENT,
        ),
    ),
    "team/task": fields(
        "version",
        ids="teamId",
        task=fields(
            "revision",
            ids="id ownerId",
            texts="subject description",
            status=words("pending in_progress completed deleted"),
            blockedBy=[Treat.ID],
            writeScopes=[Treat.ID],
        ),
    ),
    "todo/write": fields(
        todos=[fields(texts="content", status=words("pending in_progress completed"))]
    ),
    **_each(
        "tool-workflow/run-start tool-workflow/run-end "
        "tool-workflow/agent-start tool-workflow/agent-end",
        fields(
            "seq",
            ids="runId name childId",
            texts="label phase",
            outcome=words("completed failed cancelled"),
            stopReason=words("completed cancelled error"),
        ),
    ),
    "web/deepseek-search-llm-request": fields(
        texts="endpoint apiVersion",
        body=fields(
            "max_tokens",
            model=_MODEL,
            messages=[_MESSAGE],
            tools=[fields("max_uses", type=words("web_search_20250305"), name=words("web_search"))],
        ),
    ),
    **_each("working-directory/change workspace-root/change", fields(cwd=Treat.DIRECTORY)),
    **_each(
        "workspace/changes request/header-delta mode/set subagent-name/bound "
        "action-cards/decision plugin:action-cards/decision",
        fields("turn"),
    ),
}
_EVENT_DATA |= {old: _EVENT_DATA[new] for old, new in LEGACY_TYPES.items()}

_ENVELOPE = fields("seq time seq0 time0 sourceEventSeqs ignorable", surfaceOp=Treat.SURFACE_OP)
REPLACEMENT = fields("start end startSeq endSeq", op=words("replace"))
EVENT = Tagged(
    "type",
    {name: _ENVELOPE | {"data": data} for name, data in _EVENT_DATA.items()},
    _ENVELOPE | fields(opaque="data"),
)
HEADER = fields(
    "version createdAt delegationDepth seedLength isSeeded",
    ids="id parentSession",
    type=words("session"),
    cwd=Treat.DIRECTORY,
    origin=words("subagent"),
    agentPreset=Treat.AGENT_PRESET,
)
