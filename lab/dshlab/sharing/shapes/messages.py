"""The shapes of a message, its blocks and its source, and of the stream that it came in."""

from dshlab.sharing.shapes.notation import Tagged, Treat, each, fields, words

PROVIDER = words("deepseek-official deepseek-account")
MODEL = words("deepseek-v4-flash deepseek-v4-pro deepseek-v4-flash-vision-exp deepseek-flash")
EFFORT = words("off none minimal low medium high xhigh max")
ROUTE = fields(provider=PROVIDER, model=MODEL)

ERROR_CODES = words("""
    ABORTED ACCOUNT_QUOTA ATTACHMENT_CORRUPT ATTACHMENT_NOT_FOUND AUTH CONTEXT_WINDOW_EXCEEDED
    EMPTY_RESPONSE IMAGE_OFFLOAD_REQUIRED INVALID_CREDENTIAL INVALID_REPLAY_STATE INVALID_REQUEST
    INVALID_RESPONSE LLM_STREAM_IDLE_TIMEOUT MALFORMED_RESPONSE MISSING_CREDENTIAL
    MODEL_UNSUPPORTED NO_ADAPTER PI_AI_ERROR QUOTA RATE_LIMIT REQUEST_EXTENSION SERVER
    STREAM_CLOSED TIMEOUT TOOL_NOT_STARTED TOOL_OUTCOME_UNKNOWN TRANSPORT UNKNOWN UNKNOWN_MODEL
    UNSUPPORTED_CONTENT UNSUPPORTED_OPTION UNSUPPORTED_REASONING_EFFORT
""")
FAILURE = fields(
    "status providerRetryAfterMs", ids="requestId", message=Treat.ERROR_TEXT, code=ERROR_CODES
)
USAGE = fields(
    "inputTokens outputTokens totalTokens cacheReadTokens cacheWriteTokens reasoningTokens"
)

_ATTACHMENT = fields(
    "width height",
    name=Treat.COUNTED_JSON,
    attachmentId=Treat.ATTACHMENT_ID,
    bytes=Treat.FILE_BYTES,
    mediaType=words("image/png image/jpeg image/webp image/gif"),
    originalDimensions=fields("width height"),
)
BLOCK = Tagged(
    "type",
    {
        "text": fields(text=Treat.RESULT_TEXT),
        "reasoning": fields(text=Treat.COUNTED_TEXT),
        "tool-call": fields(ids="id", name=Treat.TOOL_NAME, arguments=Treat.ARGUMENTS),
        "tool-result": fields("isError", ids="toolCallId", content=Treat.CONTENT),
        **each("image file", fields("offloaded", attachment=_ATTACHMENT)),
        **each(
            "tool-addition tool-removal", fields(toolName=Treat.TOOL_NAME, tool=Treat.COUNTED_JSON)
        ),
    },
    fields(type=Treat.BLOCK_TYPE),
)
_REPLAY_STATE = fields(
    response=fields("version", kind=words("deepseek-messages"), model=MODEL),
    blocks=[fields(texts="signature", type=Treat.BLOCK_TYPE)],
)

GOAL_CHANGE = fields(
    "version roundsStarted createdAt updatedAt clearedAt",
    kind=words("goal/change"),
    operation=words("create edit pause resume complete block clear"),
    cleared=fields("revision", ids="id"),
    goal=fields(
        "revision maxGoalRounds",
        ids="id",
        objective=Treat.COUNTED_TEXT,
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
SOURCE_FIELDS = {
    **each(f"plugin tool {_PRODUCERS}", {}),
    "user": fields(ids="rpcId", clientTimeZone=Treat.TIME_ZONE),
    "model": fields(**ROUTE, replayState=_REPLAY_STATE),
    "goal": fields("revision round", ids="goalId", change=GOAL_CHANGE),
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
MESSAGE = fields(
    "isError",
    ids="toolCallId",
    id=Treat.MESSAGE_ID,
    role=words("system developer user assistant tool"),
    content=Treat.CONTENT,
    source=Tagged(
        "kind", {kind: _ANY_SOURCE | own for kind, own in SOURCE_FIELDS.items()}, _ANY_SOURCE
    ),
)

CHUNK = Tagged(
    "type",
    {
        "block-start": fields("index", blockType=Treat.BLOCK_TYPE),
        **each("text-delta reasoning-delta", fields("index", text=Treat.DELTA)),
        "tool-call-delta": fields(
            "index", ids="id", name=Treat.TOOL_NAME, argumentsDelta=Treat.DELTA
        ),
        "block-end": fields("index", block=BLOCK),
        "usage": fields(usage=USAGE),
        "finish": fields(
            reason=fields(kind=words("stop tool-calls max-tokens aborted error"), failure=FAILURE),
            replayState=_REPLAY_STATE,
        ),
    },
    {},
)
_RUN = fields("turn step index dt time0")
RUNS = {
    **each("text-chunks reasoning-chunks", _RUN | {"texts": Treat.DELTA}),
    "tool-call-chunks": _RUN | fields(ids="id", name=Treat.TOOL_NAME, args=Treat.DELTA),
}
STREAM = [Tagged("type", {"chunk": fields("time", chunk=CHUNK), **RUNS}, {})]
