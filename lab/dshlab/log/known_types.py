"""The event types that the harness itself knows. It refuses any other that is not `ignorable`."""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ALWAYS = _names("""
    agent-preset/selected agent/inbox/spliced approval/asked approval/decided approval/policy
    assistant/message command/done command/run compaction/end compaction/prune compaction/start
    compaction/summary feedback/record goal/change hook/invoked hook/result llm/retry
    llm/retry-started model/selection permission/preset plan/mode request/context request/header
    sandbox/mode schedule/change session-log-deepseek/delivery-accepted session/end-seed
    session/title session/title-llm-request step/end step/start subagent/descriptor
    subagent/model-selection-policy team/member team/message/delivered team/message/queued
    team/task todo/write tool-workflow/agent-end tool-workflow/agent-start tool-workflow/run-end
    tool-workflow/run-start tool/call tool/result turn/end turn/start user/message
    web/deepseek-search-llm-request
""")
_UNTIL_V2 = _names("""
    assistant/chunk tool/code-dispatch tool/code-dispatch-start
""")
_BY_V3 = _names("""
    assistant/attempt deliverables/presented feedback/message-delete feedback/message-put
    subagent/catalog system/message tool/ptc-dispatch tool/ptc-dispatch-start
""")
_BY_V4 = _names("""
    developer/message image/offload job/registered job/settled working-directory/change
    workspace/changes
""")

# By format. No release here writes v1 or v2, so those take the types of both their neighbours.
KNOWN_TYPES = {
    0: _ALWAYS | _UNTIL_V2,
    1: _ALWAYS | _UNTIL_V2 | _BY_V3,
    2: _ALWAYS | _UNTIL_V2 | _BY_V3,
    3: _ALWAYS | _BY_V3,
    4: _ALWAYS | _BY_V3 | _BY_V4,
}
