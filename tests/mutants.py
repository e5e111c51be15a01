"""Healthy logs that hold most kinds of event, and copies of them with one edit each."""

import json
from copy import deepcopy
from typing import NamedTuple

from dshlab.diagnosis.calls import NOT_STARTED_TEXT
from dshlab.log.rewriter import encode_row
from handmade import ROUTE, text, write_frames
from repair_sessions import REJECTED, Session

_OTHER_VALUES = (None, "", "other", 0, -1, 1.5, True, False, [], {}, [1], {"other": 1})
_IMAGE = {"attachmentId": "a", "mediaType": "image/png", "bytes": 9, "width": 2, "height": 2}
_SOURCES = [
    {"kind": "skill-invocation", "name": "s", "form": "instructions"},
    {"kind": "subagent-settled", "form": "notice", "summary": "s", "senderSessionId": "c"},
    {"kind": "goal", "goalId": "g", "revision": 1, "round": 1},
]
_HOOK = {"turn": 1, "point": "Stop", "handlerId": "h"}
_GOAL = {"id": "g", "revision": 1, "objective": "win", "phase": "paused", "maxGoalRounds": 3}
_RARE_EVENTS = {
    "agent-preset/selected": {"agentPreset": "standard"},
    "approval/asked": {"id": "q", "toolName": "read", "callId": "c"},
    "approval/decided": {"id": "q", "outcome": "allowed-once"},
    "feedback/record": {"text": "good"},
    "goal/change": {"kind": "goal/change", "version": 1, "operation": "create", "goal": _GOAL}
    | {"roundsStarted": 0, "createdAt": 1, "updatedAt": 1},
    "hook/invoked": {**_HOOK, "dialect": "codex"},
    "hook/result": {**_HOOK, "decision": "pass", "durationMs": 2.5},
    "model/selection": ROUTE,
    "subagent/descriptor": {"version": 3, "mode": "one-shot", "provider": "fork", "label": "x"},
    "tool-workflow/run-start": {"runId": "r", "name": "w"},
}


class Mutant(NamedTuple):
    rows: list  # The header first.
    edit: str

    def write(self, path):
        header, *rows = map(encode_row, self.rows)
        return write_frames(path, [header, b"".join(rows)])


def varied_session(version, *, forked=False):
    session = Session(version, pairs=forked)
    session.add("permission/preset", {"preset": "workspace-write"})
    session.add("sandbox/mode", {"mode": "workspace-write"})
    session.add("approval/policy", {"policy": "ask"})
    session.title().delivery().tool_turn("a", "b").prune(session.surface[-1])
    if forked:
        session.fork()
    _busy_turn(session)
    if not forked:
        _turn_of_rare_events(session)
    session.compact(keep=3).add("session/end-seed")
    session.whole_turn()
    if forked:
        session.announce("z")
    return [session.header, *session.rows]


def _busy_turn(session):
    prompt = session.message("user", [text("go")], {"kind": "user", "rpcId": "r"})
    session.add("agent/inbox/spliced", {"target": "next-turn", "start": 0, "inserted": [prompt]})
    session.start_turn()
    claim = {"target": "next-turn", "start": 0, "removedCount": 1, "inserted": []}
    session.add("agent/inbox/spliced", claim)
    session.add("step/start", session.step)
    session.user(text("go"), {"type": "image", "attachment": _IMAGE})
    plugin = {"kind": "plugin", "plugin": "notes"} if session.version < 4 else {"kind": "notes"}
    notice = session.message("user", [text("note")], plugin | {"form": "notice", "summary": "s"})
    session.add("user/message", notice, surfaceOp="append")
    tool = {"name": "read", "description": "Reads.", "parameters": {"type": "object"}}
    session.request_header(tools=[tool])
    session.add("request/context", {**ROUTE, "contextWindow": 1_000_000})
    retry = {"retryId": "retry", **session.step, "retry": 1}
    policy = {"provider": ROUTE["provider"], "mode": "normal", "policyKey": "k", "maxRetries": 2}
    session.add("llm/retry", {**retry, **policy, "delayMs": 1.5, "failure": REJECTED})
    session.add("llm/retry-started", retry)
    session.reply(text("abc"))
    session.add("todo/write", {"todos": [{"content": "do", "status": "pending"}]})
    session.add("plan/mode", {"active": False})
    session.close_step()


def _turn_of_rare_events(session):
    version = session.version
    session.announce("c", "never")
    session.call("c")
    kind = "ptc" if version >= 3 else "code"
    nested = {"rootCallId": "c", "parentCallId": "c", "subCallId": "c1", "name": "read"}
    session.add(f"tool/{kind}-dispatch-start", {**nested, "arguments": {"n": 1}})
    done = {"arguments": {"n": 1}, "isError": False, "content": [text("x")]}
    session.add(f"tool/{kind}-dispatch", nested | done)
    session.result("c")
    error = {"name": "ToolNotStartedError", "code": "TOOL_NOT_STARTED"}
    seq = session.result("never", [text(NOT_STARTED_TEXT)], error)
    session.rows[seq]["data"]["message"]["id"] = f"interrupted-tool-result-never-{seq}"
    for source in _SOURCES:
        session.add(
            "user/message", session.message("user", [text("x")], source), surfaceOp="append"
        )
    titler = {"kind": "plugin", "plugin": "dsh-session-title-llm"}
    prompt = session.message("user", [text("x")], titler)
    if version >= 4:
        prompt["source"] = {"kind": titler["plugin"]}
    human = next(row["seq"] for row in session.rows if row["type"] == "user/message")
    asking = {"titleProvider": "llm", "route": ROUTE, "system": "", "maxTokens": 9}
    session.add(
        "session/title-llm-request", {**asking, "messageSeqs": [human], "messages": [prompt]}
    )
    for event_type, data in _RARE_EVENTS.items():
        session.add(event_type, deepcopy(data))
    if version >= 2:
        finish = {"type": "finish", "reason": {"kind": "error", "failure": REJECTED}}
        stream = [{"type": "chunk", "time": 1, "chunk": finish}]
        session.add("assistant/attempt", {**session.step, "stream": stream})
    if version >= 3:
        child = {"version": 0, "childId": "c", "childCreatedAt": 1, "mode": "one-shot"}
        session.add("subagent/catalog", child)
    session.fail_turn(REJECTED)


def mutant(rows, rng, session_id):
    """Nine in ten change one field; the others drop, repeat or move an event, and renumber."""
    rows = json.loads(json.dumps(rows).replace(json.dumps(rows[0]["id"]), json.dumps(session_id)))
    # By type first, so that the many chunks do not crowd out the rare events.
    event_type = rng.choice(sorted({row["type"] for row in rows}))
    at = rng.choice([at for at, row in enumerate(rows) if row["type"] == event_type])
    if at and rng.random() < 0.1:
        edit = _reorder(rows, at, rng)
    else:
        edit = _change_a_field(rows[at], rng, fixed=() if at else ("id", "cwd", "version"))
    return Mutant(rows, f"row {at} ({event_type}): {edit}")


def _places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value[:3])
    for key, member in members:
        yield value, (*path, key)
        if isinstance(member, dict | list) and key not in ("parameters", "meta"):
            yield from _places(member, (*path, key))


def _change_a_field(row, rng, fixed):
    """A copy runs in a workspace of its own, so the header's place is not for changing."""
    holder, path = rng.choice([place for place in _places(row) if place[1][0] not in fixed])
    key, name, choice = path[-1], ".".join(map(str, path)), rng.random()
    old = holder[key]
    if choice < 0.25:
        del holder[key]
        return f"{name} removed"
    if choice < 0.4 and isinstance(holder, dict):
        extra = rng.choice(["other", "other", "ignorable", "summary", "surfaceOp", "error"])
        holder[extra] = rng.choice(["append", True])
        return f"{extra}={holder[extra]} beside {name}"
    if choice < 0.4:
        holder.insert(key, deepcopy(old))
        return f"{name} repeated"
    if choice < 0.65 and type(old) in (int, str):
        holder[key] = old + ("x" if isinstance(old, str) else rng.choice([-2, -1, 1, 10]))
    else:
        holder[key] = deepcopy(rng.choice(_OTHER_VALUES))
    return f"{name} = {json.dumps(holder[key])[-40:]}"


def _reorder(rows, at, rng):
    edit = rng.choice(["dropped", "repeated", "moved back", "made a plugin's event"])
    if edit == "dropped":
        del rows[at]
    elif edit == "repeated":
        rows.insert(at, deepcopy(rows[at]))
    elif edit == "moved back":
        rows.insert(max(1, at - rng.randint(1, 3)), rows.pop(at))
    elif "seq" in rows[at]:
        rows[at] |= {"type": "plugin/note", "ignorable": True}
    seq = 0
    for row in rows[1:]:
        row["seq" if "seq" in row else "seq0"] = seq
        seq += 1 if "seq" in row else len(row["data"]["dt"]) + 1
    return edit
