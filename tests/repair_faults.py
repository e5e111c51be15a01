"""Sessions with each fault that `repair` cures, other than poison. They end in a healthy turn."""

import copy
import json

from dshlab.repair.cures import blank_event
from handmade import text
from repair_sessions import SECRET, Session


def first(session, event_type, after=0):
    return next(row for row in session.rows[after:] if row["type"] == event_type)


def injected(session, source, **changed):
    """A turn in which a plugin adds a message, by way of the inbox."""
    message = session.message("user", [text(f"note {len(session.rows)}")], source) | changed
    message = {key: value for key, value in message.items() if value is not None}
    session.add("agent/inbox/spliced", {"target": "next-step", "start": 0, "inserted": [message]})
    session.open_step()
    taken = {"target": "next-step", "start": 0, "removedCount": 1, "inserted": []}
    session.add("agent/inbox/spliced", taken)
    session.add("user/message", copy.deepcopy(message), surfaceOp="append")
    session.reply(text("noted"))
    session.close_step()
    return session


def _plugin(session, **fields):
    return (
        {"kind": "notes", **fields}
        if session.version >= 4
        else {"kind": "plugin", "plugin": "notes", **fields}
    )


def _with(event_type, data, **envelope):
    def add(session):
        session.add(event_type, copy.deepcopy(data), **envelope)
        return session

    return add


def _without_ids(session):
    start = len(session.rows)
    session.tool_turn("k").prune(session.surface[-1])
    for row in session.rows[start:]:
        row["data"].get("message", {}).pop("id", None)
    return injected(session, _plugin(session), id=None)


def _empty_call_id(session):
    session.tool_turn("x", "").prune(session.surface[-1])
    return session


def _tool_without_a_name(session):
    start = len(session.rows)
    session.tool_turn("n")
    session.rows[start:] = json.loads(json.dumps(session.rows[start:]).replace('"read"', '""'))
    return session


def _system_message_comes_late(session):
    system = first(session, "system/message")
    session.open_step()
    session.add("system/message", system["data"] | session.step, surfaceOp="append")
    session.close_step()
    session.surface.remove(system["seq"])
    blank_event(system)
    return session


def _half_surrogates(session):
    session.open_step()
    session.user(text("cut \ud83d"))
    session.reply(text("\udc00 and whole \U0001f600"))
    session.close_step()
    return session


def _rewound(session, content=(), in_ghost_step=False):
    session.whole_turn("rewound")
    place = {"turn": session.turn, "step": 2 if in_ghost_step else 0}
    if in_ghost_step:
        session.add("step/start", dict(place))
    message = session.message(
        "assistant", list(content), first(session, "assistant/message")["data"]["message"]["source"]
    )
    session.replace(
        "assistant/message", {**place, "message": message}, session.surface[-1 if content else -2 :]
    )
    if in_ghost_step:
        session.add("step/end", dict(place))
    return session


def _imported(session):
    """Messages before any turn, then a turn with no steps and no tool/call."""
    session.rows, session.surface, session.turn = [], [], 0
    session.user(text("greeting"))
    session.reply(text("welcome"))
    session.start_turn()
    session.user(text("imported"))
    session.reply({"type": "tool-call", "id": "i", "name": "read", "arguments": "{}"})
    session.result("i")
    session.end_turn()
    return session


def _turn_repeated(session):
    session.turn -= 1
    return session.tool_turn("r").prune(session.surface[-1])


def _turn_left_open(session):
    session.open_step()
    session.user(text("never answered"))
    return session


def second_writer(session, from_seq, write):
    """Rows that another process, which had loaded the log up to `from_seq`, appends."""
    other = copy.deepcopy(session)
    other.rows = other.rows[:from_seq]
    other.turn = max(row["data"].get("turn") or 0 for row in other.rows)
    other.time += 7
    write(other)
    return other.rows[from_seq:]


def _closers(other):
    error = {"name": "ToolOutcomeUnknownError", "code": "TOOL_OUTCOME_UNKNOWN"}
    other.result("w", [text("interrupted")], error)
    other.add("step/end", other.step)
    other.end_turn("interrupted")
    other.add("session/end-seed")


def _under_a_live_writer(session, delay=0):
    """The other process writes its closers `delay` events after it has read the log."""
    session.announce("w")
    session.call("w")
    at = len(session.rows)
    session.result("w")
    session.close_step()
    session.strays.append((at + delay, second_writer(session, at, _closers)))
    return session


def _second_end_seed(session):
    at = len(session.rows)
    session.strays.append((at, second_writer(session, at, lambda s: s.add("session/end-seed"))))
    return session.whole_turn()


def _stored_twice(session):
    session.strays.append((len(session.rows), session.rows[-3:]))
    return session


_DESCRIPTOR = {"version": 2, "mode": "continuable", "provider": "spawn", "label": SECRET}
OLD, ALL = (0, 1), range(5)
# By name: the formats that can hold the fault, and what adds it to a session.
FAULTS = {
    "plugin event": (ALL, _with("guard/detection", {"text": SECRET})),
    "plugin event named like a stock one": (range(3), _with("user/note", {"n": 9})),
    "time with a fraction": (ALL, _with("plan/mode", {"active": False}, time=1234.5)),
    "tool with no name": (range(3), _tool_without_a_name),
    "no system message": ((3, 4), _system_message_comes_late),
    "ignorable plugin event": (range(3), _with("guard/seen", {"n": 1}, ignorable=True)),
    "old descriptor": ((0, 2), _with("subagent/descriptor", _DESCRIPTOR)),
    "preset with origin": (
        range(3),
        _with("permission/preset", {"preset": "workspace-write", "origin": "default"}),
    ),
    "unknown goal operation": (
        range(3),
        _with("goal/change", {"kind": "goal/change", "version": 1, "operation": "x"}),
    ),
    "command with no start": (ALL, _with("command/done", {"commandId": "c", "kind": "success"})),
    "source with summary": (
        range(3),
        lambda s: injected(s, _plugin(s, form="recall", summary=SECRET)),
    ),
    "source with own field": (range(3), lambda s: injected(s, _plugin(s, fixedText=SECRET))),
    "source of own kind": (range(3), lambda s: injected(s, {"kind": "team-command", "n": 1})),
    "stock source, incomplete": (range(3), lambda s: injected(s, {"kind": "agent-instructions"})),
    "old plugin source": ((4,), lambda s: injected(s, {"kind": "plugin", "plugin": "notes"})),
    "no source": (ALL, lambda s: injected(s, None)),
    "no ids": (ALL, _without_ids),
    "empty call id": (ALL, _empty_call_id),
    "half surrogates": (ALL, _half_surrogates),
    "rewind marker": (OLD, _rewound),
    "rewind marker in a step": (OLD, lambda s: _rewound(s, in_ghost_step=True)),
    "edited reply": (OLD, lambda s: _rewound(s, [text("edited")])),
    "turn repeated": (ALL, _turn_repeated),
    "turn left open": (ALL, _turn_left_open),
    "second end-seed": (ALL, _second_end_seed),
    "closers under a live writer": (ALL, _under_a_live_writer),
    "closers, late": (ALL, lambda s: _under_a_live_writer(s, delay=2)),
    "rows stored twice": (ALL, _stored_twice),
    "imported": (range(3), _imported),
}
FIRST_ONLY = ("imported", "no system message")  # These change the session's start.


class Faulty(Session):
    def __init__(self, version=0, **header):
        self.strays = []  # Rows of other writers, each with the number of own rows before them.
        super().__init__(version, **header)

    def add_faults(self, *names):
        for name in names:
            FAULTS[name][1](self).whole_turn(f"after {len(self.rows)}")
        return self

    def lines(self):
        own = self.rows
        try:
            self.rows = list(own)
            for at, rows in reversed(self.strays):
                self.rows[at:at] = rows
            return super().lines()
        finally:
            self.rows = own


def seen_by_the_model(rows):
    """The role and words of each message with content on the surface, and the calls in it."""
    surface = []
    for row in rows:
        if row.get("surfaceOp") == "append":
            surface.append(row["seq"])
        elif "surfaceOp" in row:
            start, end = map(surface.index, list(row["surfaceOp"].values())[1:])
            surface[start : end + 1] = [row["seq"]]
    seen = []
    for row in map(rows.__getitem__, surface):
        content = row["data"].get("message", row["data"])["content"]
        blocks = [inner for block in content for inner in block.get("content", [block])]
        words = [block.get("text") or block["arguments"] for block in blocks]
        if words and row["type"] != "system/message":
            whole = [w.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for w in words]
            seen.append((row["type"], whole))
    return seen
