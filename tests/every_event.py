"""Logs that hold the rare events and fields too, each in a form that the harness accepts."""

# ruff: noqa: E501
import json

from dshlab.repair.results import NOT_STARTED
from handmade import ROUTE, Handmade, text

WORDS = '请看 "this" 𠮷🎉\n\tline'
DIGEST = "sha256:" + "ab" * 32
IMAGE = {
    "type": "image",
    "attachment": {
        "attachmentId": DIGEST, "mediaType": "image/png", "bytes": 48_213, "width": 640,
        "height": 480, "name": '截图 "1".png', "originalDimensions": {"width": 1280, "height": 960},
    },
}  # fmt: skip
FILE = {
    "type": "file",
    "attachment": {"attachmentId": DIGEST, "name": "报告.pdf", "bytes": 912_345},
}
FAILURE = {"message": "too many", "code": "OWN_CODE", "status": 429, "requestId": "req-1"}
TOOL = {"name": "grep", "description": WORDS, "parameters": {"type": "object", "max": 12.5}}


def _goal(log, goal_id):
    goal = {
        "id": goal_id, "revision": 1, "objective": WORDS, "phase": "active", "maxGoalRounds": 3,
    }  # fmt: skip
    return {"goal": goal, "roundsStarted": 0, "createdAt": log.time, "updatedAt": log.time}


def _result(log, call_id, content, message_id=None, **data):
    source = {"kind": "tool", "callId": call_id}
    fields = {"toolCallId": call_id, "content": content, "isError": "error" in data}
    message = log.message("user", [{"type": "tool-result", **fields}], source)
    if log.version >= 4:
        message = log.message("tool", content, source) | fields
    message["id"] = message_id or message["id"]
    log.add("tool/result", {**log.step, "message": message, **data}, surfaceOp="append")


def _calls(log):
    calls = [
        {"type": "tool-call", "id": f"call-{n}", "name": "grep", "arguments": arguments}
        for n, arguments in enumerate((json.dumps({"q": WORDS}, ensure_ascii=False), "{}"))
    ]
    chunks = [  # No block-end, so the message must be the sum of its deltas.
        {"type": "tool-call-delta", "index": n, "id": call["id"], "name": "grep", **piece}
        for n, call in enumerate(calls)
        for piece in ({"argumentsDelta": letter} for letter in call["arguments"])
    ]
    log.reply(*calls, chunks=[*chunks, {"type": "finish", "reason": {"kind": "tool-calls"}}])
    started = {key: calls[0][key] for key in ("name", "arguments")}
    log.add("tool/call", {**log.step, "callId": "call-0", **started})
    dispatch = "tool/ptc-dispatch" if log.version >= 3 else "tool/code-dispatch"
    inner = {
        "rootCallId": "call-0", "parentCallId": "call-0", "subCallId": "call-0:1", "name": "read",
        "arguments": {"path": "/home/me", "lines": [3, 14]},
    }  # fmt: skip
    log.add(f"{dispatch}-start", inner)
    log.add(dispatch, {**inner, "isError": False, "content": [text(WORDS)]})
    log.add("approval/asked", {"id": "a", "toolName": "grep", "callId": "call-0", "reason": WORDS})
    log.add("approval/decided", {"id": "a", "outcome": "allowed-once"})
    _result(log, "call-0", [text(WORDS)], meta={"hits": [{"line": 7, "ok": True}]})
    message_id = f"interrupted-tool-result-call-1-{len(log.rows)}"
    error = {"name": NOT_STARTED.name, "code": NOT_STARTED.code}
    _result(log, "call-1", [text(NOT_STARTED.text)], message_id, error=error)


def _sources(log):
    reference = {
        "sessionId": "other", "label": WORDS, "capturedThroughSeq": None, "compacted": False,
        "originalMessages": 5, "retainedMessages": 3, "omittedMessages": 2, "omittedBytes": 77,
        "truncated": True, "inputIndex": 0,
    }  # fmt: skip
    own = {"kind": "plugin:mine"} if log.version >= 4 else {"kind": "plugin", "plugin": "mine"}
    change = {"action": "set", "scope": "project", "path": "/home/me/AGENTS.md", "digest": "d1"}
    hook = {"provider": "gh", "source": "repo", "deliveryId": "d", "ruleId": "r", "summary": WORDS}
    for source in (
        {"kind": "user", "rpcId": "rpc-1", "clientTimeZone": "Asia/Shanghai"},
        {**own, "form": "snapshot", "sections": [{"name": "notes", "text": WORDS}]},
        {"kind": "agent-instructions", "form": "instructions", "changes": [change]},
        {"kind": "session-reference", "form": "recall", "version": 1, "references": [reference]},
        {"kind": "skill-catalog", "form": "catalog", "entries": [{"name": "s", "description": ""}]},
        {"kind": "skill-invocation", "form": "instructions", "name": "deploy"},
        {"kind": "subagent-settled", "form": "notice", "summary": WORDS, "senderSessionId": "c"},
        {
            "kind": "team-message",
            "teamId": "t",
            "messageId": "m",
            "senderId": "s",
            "senderName": "",
        },
        {"kind": "webhook", "form": "notice", **hook},
    ):
        log.add("user/message", log.message("user", [text(WORDS)], source), surfaceOp="append")


def _bystanders(log, prompt_seq):
    retry = {"retryId": "retry-1", **log.step, "retry": 1}
    policy = {"provider": ROUTE["provider"], "mode": "normal", "policyKey": "[5]", "maxRetries": 5}
    hook = {"turn": log.turn, "point": "Stop", "handlerId": "h"}
    titler = "dsh-session-title-llm"
    titling = {"kind": titler} if log.version >= 4 else {"kind": "plugin", "plugin": titler}
    schedule = {
        "id": "s1",
        "kind": "at",
        "prompt": WORDS,
        "scheduledAt": "2026-03-04T05:06:07.000Z",
    }
    team = {"version": 1, "teamId": "team"}
    member = {"id": "m", "name": "Li", "description": WORDS, "provider": "p", "context": "fresh"}
    task = {"id": "t", "revision": 1, "subject": WORDS, "description": "", "status": "pending"}
    letter = {"id": "l", "senderId": "m", "senderName": "Li", "targetId": "n", "delivery": "quiet"}
    search = {
        "model": "own-model", "max_tokens": 9, "messages": [{"role": "user", "content": [text("q")]}],
        "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 2}],
    }  # fmt: skip
    delivery = {"sessionId": log.header["id"], "throughSeq": 0}
    events = {
        "llm/retry": {**retry, **policy, "delayMs": 512.5, "failure": FAILURE},
        "llm/retry-started": retry,
        "hook/invoked": {**hook, "dialect": "codex", "matcher": "*"},
        "hook/result": {**hook, "decision": "pass", "durationMs": 3, "stderrSummary": WORDS},
        "session/title-llm-request": {
            "titleProvider": "titles", "messageSeqs": [prompt_seq], "route": ROUTE, "system": WORDS,
            "messages": [log.message("user", [text(WORDS)], titling)], "maxTokens": 64,
        },
        "session/title": {
            "title": WORDS, "messageSeqs": [prompt_seq],
            "source": {"kind": "provider", "provider": "titles", "model": ROUTE},
        },
        "goal/change": {"kind": "goal/change", "version": 1, "operation": "create", **_goal(log, "g")},
        "schedule/change": {"version": 1, "operation": "create", "schedule": schedule},
        "team/member": {**team, "member": {**member, "phase": "active"}},
        "team/task": {**team, "task": {**task, "blockedBy": ["u"], "writeScopes": ["/src"]}},
        "team/message/queued": {**team, "message": {**letter, "content": [text(WORDS)]}},
        "team/message/delivered": {**team, "messageId": "l", "targetId": "n"},
        "todo/write": {"todos": [{"content": WORDS, "status": "in_progress"}]},
        "tool-workflow/run-start": {"runId": "r", "name": "review"},
        "tool-workflow/agent-start": {"runId": "r", "seq": 1, "label": WORDS, "childId": "c"},
        "tool-workflow/agent-end": {"runId": "r", "seq": 1, "outcome": "failed"},
        "tool-workflow/run-end": {"runId": "r", "stopReason": "error"},
        "web/deepseek-search-llm-request": {"endpoint": "e", "apiVersion": "1", "body": search},
        "command/run": {"commandId": "c1", "name": "own", "args": WORDS, "source": {"kind": "user"}},
        "command/done": {"commandId": "c1", "kind": "error", "text": WORDS},
        "feedback/record": {"text": WORDS},
        "plan/mode": {"active": False},
        "model/selection": {**ROUTE, "reasoningEffort": "high"},
        "permission/preset": {"preset": "workspace-write"},
        "sandbox/mode": {"mode": "workspace-write", "source": "delegation"},
        "approval/policy": {"policy": "ask"},
        "agent-preset/selected": {"agentPreset": "my-own"},
        "subagent/model-selection-policy": {"allowedModels": [ROUTE, {**ROUTE, "model": "own"}]},
        "session-log-deepseek/delivery-accepted": delivery,
    }  # fmt: skip
    for event_type, data in events.items():
        log.add(event_type, data, after_ms=7)


def _oldest_goal_message(log):
    state = _goal(log, "old-goal")
    change = {"kind": "goal/change", "version": 1, "operation": "create", **state}
    source = {"kind": "goal", "goalId": "old-goal", "revision": 1, "round": 0, "change": change}
    stated = json.dumps(state, ensure_ascii=False, separators=(",", ":"))
    return log.message("user", [text(f"<goal_state>{stated}</goal_state>")], source)


def every_event(version):
    log = Handmade(version, id="session-of-mine", cwd="/home/me/work")
    log.open_step(prestep_ms=321)
    prompt_seq = log.user(text(WORDS * 40), IMAGE, FILE)
    log.request_header(tools=[TOOL], **({"system": WORDS} if version < 3 else {}))
    _sources(log)
    _bystanders(log, prompt_seq)
    if version >= 4:
        log.add("image/offload", {"targets": [{"seq": prompt_seq, "imageIndexes": [0]}]})
        log.add("subagent/catalog", {"version": 0, "childId": "c", "childCreatedAt": 5, "mode": "one-shot"})  # fmt: skip
        log.add("mine/noted", {"turn": 424_242, "words": WORDS}, ignorable=True)
    _calls(log)
    log.close_step()

    log.open_step()
    log.user(text("Go on."))
    if version == 0:
        log.add("user/message", _oldest_goal_message(log), surfaceOp="append")
    pieces = [(0, "reasoning", " \n"), *((1, "text", letter) for letter in WORDS)]
    chunks = [{"type": f"{kind}-delta", "index": n, "text": piece} for n, kind, piece in pieces]
    log.rows[log.reply(text(WORDS), chunks=chunks)]["data"]["interrupted"] = True
    log.add("step/end", log.step)
    reason = {"kind": "aborted", "reason": {"kind": "hook", "reason": WORDS}}
    log.add("turn/end", {"turn": log.turn, "reason": reason})
    return log
