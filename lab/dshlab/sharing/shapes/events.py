"""The shapes of the header and of each event."""

from dshlab.log.legacy import LEGACY_TYPES
from dshlab.sharing.shapes.messages import (
    CHUNK,
    EFFORT,
    ERROR_CODES,
    FAILURE,
    GOAL_CHANGE,
    MESSAGE,
    MODEL,
    PROVIDER,
    ROUTE,
    RUNS,
    SOURCE_FIELDS,
    STREAM,
    USAGE,
)
from dshlab.sharing.shapes.notation import Shape, Tagged, Treat, each, fields, words

AGENT_PRESETS = words("standard code ptc cordis minimal")
_SANDBOX_MODES = words("read-only workspace-write danger-full-access")
_DELEGATION = words("delegation")

_TURN_END_REASON = fields(
    "step",
    kind=words("completed error aborted blocked max-tokens interrupted forked disposed"),
    reason=fields(texts="reason", kind=words("user parent disposed legacy hook")),
    error=FAILURE,
    failure=FAILURE,
    message=Treat.ERROR_TEXT,
    code=ERROR_CODES,
)
TOOL = fields("deferLoading", name=Treat.TOOL_NAME, opaque="description parameters")
_REQUEST_HEADER = fields(
    system=Treat.COUNTED_TEXT,
    config=fields("temperature maxTokens", **ROUTE, reasoningEffort=EFFORT, stop=[Treat.ID]),
    adapterDefaults=fields("reasoningEffort maxTokens"),
    tools=Treat.TOOLS,
    messagePrefix=[MESSAGE],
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
    **RUNS,
    "turn/start": fields("turn", trigger=fields(ids="kind")),
    "turn/end": fields("turn", reason=_TURN_END_REASON),
    **each("step/start step/end", fields("turn step")),
    "user/message": MESSAGE | fields("turn", message=MESSAGE),
    **each("system/message developer/message", fields("turn step headerSeq", message=MESSAGE)),
    "assistant/chunk": fields("turn step", chunk=CHUNK),
    **each(
        "assistant/message assistant/attempt",
        fields(
            "turn step interrupted",
            message=MESSAGE,
            usage=USAGE,
            stream=STREAM,
            content=Treat.CONTENT,
            provenance=SOURCE_FIELDS["model"],
        ),
    ),
    "tool/call": fields("turn step", ids="callId", name=Treat.TOOL_NAME, arguments=Treat.ARGUMENTS),
    "tool/result": fields(
        "turn step isError",
        ids="callId",
        opaque="meta",
        message=MESSAGE,
        content=Treat.CONTENT,
        error=fields(name=words("ToolNotStartedError ToolOutcomeUnknownError"), code=ERROR_CODES),
    ),
    **each(
        "tool/code-dispatch tool/code-dispatch-start tool/ptc-dispatch tool/ptc-dispatch-start",
        fields(
            "isError",
            ids="rootCallId parentCallId subCallId",
            name=Treat.TOOL_NAME,
            opaque="arguments",
            content=Treat.CONTENT,
        ),
    ),
    "request/header": fields(
        "startsSeries",
        header=_REQUEST_HEADER,
        reason=words("initial resume change series fallback"),
    ),
    "request/context": fields("contextWindow", **ROUTE),
    **each(
        "compaction/start compaction/end",
        fields("turn", ids="compactionId sourceCommandId", error=Treat.ERROR_TEXT),
    ),
    "compaction/prune": _SHADOWED,
    "compaction/summary": _SHADOWED
    | fields(
        "maxTokens llmStreamCall",
        ids="compactionId sourceCommandId",
        **ROUTE,
        summary=Treat.CONTENT,
        rawOutput=Treat.CONTENT,
        usage=USAGE,
    ),
    "image/offload": fields(targets=[fields("seq imageIndexes")]),
    "agent/inbox/spliced": fields(
        "start removedCount",
        target=words("next-turn next-step"),
        inserted=[MESSAGE],
        outcome=words("canceled"),
    ),
    "agent-preset/selected": fields(agentPreset=Treat.AGENT_PRESET),
    "approval/asked": fields(ids="id callId", texts="reason", toolName=Treat.TOOL_NAME),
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
    "goal/change": GOAL_CHANGE,
    **each(
        "hook/invoked hook/result",
        fields(
            "turn exitCode durationMs",
            ids="point handlerId decision",
            texts="matcher stderrSummary",
            dialect=words("claude-code codex"),
        ),
    ),
    **each("job/registered job/settled", _JOB),
    **each(
        "llm/retry llm/retry-started",
        fields(
            "turn step retry maxRetries delayMs",
            ids="retryId policyKey",
            provider=PROVIDER,
            mode=words("normal always"),
            failure=FAILURE,
        ),
    ),
    "model/selection": fields(**ROUTE, reasoningEffort=EFFORT),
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
        source=fields(ids="provider", kind=words("provider fallback user"), model=ROUTE),
    ),
    "session/title-llm-request": fields(
        "messageSeqs maxTokens",
        ids="titleProvider",
        texts="system",
        route=ROUTE,
        messages=[MESSAGE],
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
        agentProvider=PROVIDER,
        agentModel=MODEL,
        agentReasoningEffort=EFFORT,
        toolFilter=fields(allow=[Treat.TOOL_NAME], deny=[Treat.TOOL_NAME]),
    ),
    "subagent/model-selection-policy": fields(allowedModels=[ROUTE]),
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
    **each(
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
            model=MODEL,
            messages=[MESSAGE],
            tools=[fields("max_uses", type=words("web_search_20250305"), name=words("web_search"))],
        ),
    ),
    **each("working-directory/change workspace-root/change", fields(cwd=Treat.DIRECTORY)),
    **each(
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
