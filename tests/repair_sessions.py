"""Sessions with tool calls, poison and every kind of seq reference, valid in the real harness.

Each event has a time of its own, by which a test can follow it through a repair.
"""

import json

import zstandard

from dshlab.log.formats import FORMATS
from handmade import ROUTE, Handmade, text

SECRET = "correct-horse-battery"
CRASH = {"message": "Cannot read properties of undefined (reading 'prepare')", "code": "UNKNOWN"}
REJECTED = {"message": f"cannot accept {SECRET}", "code": "INVALID_REQUEST", "status": 400}
ARGUMENTS = json.dumps({"file_path": SECRET})


class Session(Handmade):
    def __init__(self, version=0, pairs=False, **header):
        super().__init__(version, **{"cwd": f"/tmp/{SECRET}", **header})
        self.format = FORMATS[version]
        self.pairs = pairs
        self.surface = []
        self.call_seqs = {}
        self.whole_turn(SECRET)

    def add(self, event_type, data=None, after_ms=0, **envelope):
        seq = super().add(event_type, data, max(1, after_ms), **envelope)
        if envelope.get("surfaceOp") == "append":
            self.surface.append(seq)
        return seq

    def reply(self, *content, **_):
        deltas = [{"type": "text-delta", "index": 0, "text": letter} for letter in "abc"]
        start = {"type": "block-start", "index": 0, "blockType": "text"}
        ends = [
            {"type": "block-end", "index": at, "block": block} for at, block in enumerate(content)
        ]
        finish = {"type": "finish", "reason": {"kind": "stop"}}
        seq = super().reply(*content, chunks=[start, *deltas, *ends, finish])
        if self.pairs and (cited := self.rows[seq].get("sourceEventSeqs")):
            self.rows[seq]["sourceEventSeqs"] = [[cited[0], cited[-1]]]
        return seq

    def announce(self, *call_ids):
        self.open_step()
        self.user(text(SECRET))
        blocks = [
            {"type": "tool-call", "id": call_id, "name": "read", "arguments": ARGUMENTS}
            for call_id in call_ids
        ]
        return self.reply(text("abc"), *blocks)

    def call(self, call_id):
        data = {**self.step, "callId": call_id, "name": "read", "arguments": ARGUMENTS}
        self.call_seqs[call_id] = self.add("tool/call", data)

    def result(self, call_id, content=None, error=None):
        body = {"toolCallId": call_id, "isError": bool(error), "content": content or [text(SECRET)]}
        message = self.message("tool", None, {"kind": "tool", "callId": call_id}) | body
        if self.format.tool_result_blocks:
            source = message["source"]
            message = self.message("user", [{"type": "tool-result", **body}], source)
        data = {**self.step, "message": message, **({"error": error} if error else {})}
        cited = {"sourceEventSeqs": [self.call_seqs[call_id]]} if call_id in self.call_seqs else {}
        return self.add("tool/result", data, surfaceOp="append", **cited)

    def fail_turn(self, error):
        self.add("step/end", self.step)
        self.add("turn/end", {"turn": self.turn, "reason": {"kind": "error", "error": error}})
        return self

    def tool_turn(self, *call_ids):
        self.announce(*call_ids)
        for call_id in call_ids:
            self.call(call_id)
            self.result(call_id)
        self.close_step()
        return self

    def poisoned_turn(self, answered=(), started=("a",), announced=("b",)):
        self.announce(*answered, *started, *announced)
        for call_id in (*answered, *started):
            self.call(call_id)
        for call_id in answered:
            self.result(call_id)
        return self.fail_turn(CRASH)

    def rejected_turn(self):
        self.open_step()
        self.user(text(SECRET))
        return self.fail_turn(REJECTED)

    def title(self):
        prompt = max(
            row["seq"]
            for row in self.rows
            if row["type"] == "user/message" and row["data"].get("source") == {"kind": "user"}
        )
        data = {"title": SECRET, "messageSeqs": [prompt], "source": {"kind": "fallback"}}
        self.add("session/title", data)
        return self

    def delivery(self):
        data = {"sessionId": self.header["id"], "throughSeq": len(self.rows) - 1}
        version = {"sessionFormatVersion": self.version} if self.version else {}
        self.add("session-log-deepseek/delivery-accepted", data | version)
        return self

    def compact(self, keep=0):
        """`/compact`, hiding all but the last `keep` nodes."""
        nodes = self.surface[self.format.system_on_surface : len(self.surface) - keep]
        command = f"command-{len(self.rows)}"
        ids = {"compactionId": f"compaction-{len(self.rows)}", "sourceCommandId": command}
        self.add(
            "command/run", {"commandId": command, "name": "compact", "source": {"kind": "user"}}
        )
        start = self.add("compaction/start", {**ids, "turn": None})
        summary = {**ids, "summary": [text("so far")], **_shadowing(nodes), **ROUTE}
        summary_seq = self.add("compaction/summary", summary)
        kind = {"kind": "plugin", "plugin": "compact"}
        kind = {"kind": "compact-checkpoint"} if self.version >= 4 else kind
        message = self.message("user", [text("so far")], kind | ids)
        self.replace("user/message", message, nodes, start, summary_seq)
        self.add("compaction/end", {**ids, "turn": None})
        done = {"commandId": command, "kind": "success", "sourceEventSeq": summary_seq}
        self.add("command/done", done)
        return self

    def prune(self, seq):
        """A turn in which one result is shortened."""
        self.open_step()
        self.add("compaction/prune", _shadowing([seq]))
        data = json.loads(json.dumps(self.rows[seq]["data"]).replace(SECRET, "short"))
        self.replace("tool/result", data, [seq])
        self.close_step()
        return self

    def replace(self, event_type, data, nodes, *cited):
        ends = dict(zip(self.format.replace_keys, (nodes[0], nodes[-1]), strict=True))
        operation = {"op": "replace", **ends}
        seq = self.add(event_type, data, surfaceOp=operation, sourceEventSeqs=[*cited, *nodes])
        start = self.surface.index(nodes[0])
        self.surface[start : start + len(nodes)] = [seq]

    def fork(self):
        self.header["parentSession"] = "parent"
        if self.format.cut_in_header:
            self.header["seedLength"] = len(self.rows)
            self.add("session/end-seed")
        else:
            self.header["isSeeded"] = True
            self.add("session/end-seed", {"inherited": True})
        return self


def _shadowing(nodes):
    ends = {"start": nodes[0], "end": nodes[-1]}
    return {"shadowedRange": ends, "shadowedSeqs": nodes, "shadowedTokenCount": 9}


def stored_rows(path):
    """The header and rows of a log, read with none of our code."""
    content = path.read_bytes()
    if path.suffix != ".jsonl":
        stream = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)
        content = stream.read()
    assert content.endswith(b"\n")
    return [json.loads(line) for line in content.split(b"\n")[:-1]]


def appended_by_hand(session, *call_ids, error=None):
    """The failed repair: results at the end of the log, long after their step."""
    for call_id in call_ids:
        session.result(call_id, error=error)
    return session


def _interposed(session):
    session.announce("a", "b")
    session.call("a")
    session.call("b")
    session.result("b")
    session.user(text("a note from a plugin"))
    session.close_step()
    return session


def _slice_ends_at_the_call(session):
    return session.poisoned_turn().rejected_turn().compact(keep=1)


def _late_and_compacted(session):
    session.poisoned_turn().rejected_turn()
    return appended_by_hand(session, "a").compact()


def _late_call(session):
    session.poisoned_turn().rejected_turn().call("b")
    return appended_by_hand(session, "a", "b")


def _bare(session):
    session.poisoned_turn().announce("c")
    session.call("c")
    session.result("c", SECRET)
    session.close_step()
    return session


_NOT_STARTED = {"name": "Whatever", "code": "TOOL_NOT_STARTED"}
POISONINGS = {
    "plain": lambda s: s.poisoned_turn().rejected_turn().title().delivery(),
    "several": lambda s: s.poisoned_turn(["c"]).title().poisoned_turn().tool_turn("a").title(),
    "inherited": lambda s: s.poisoned_turn().rejected_turn().fork().rejected_turn().title(),
    "in a fork": lambda s: s.fork().poisoned_turn().rejected_turn(),
    "compacted": lambda s: s.poisoned_turn().rejected_turn().compact().tool_turn("c").compact(2),
    "slice ends at the call": _slice_ends_at_the_call,
    "pruned": lambda s: s.poisoned_turn(["c"]).prune(s.surface[-1]).rejected_turn().compact(1),
    "message before step/end": _interposed,
    "late": lambda s: appended_by_hand(s.poisoned_turn().rejected_turn(), "a", "b").title(),
    "late, misworded": lambda s: appended_by_hand(s.poisoned_turn(), "b", error=_NOT_STARTED),
    "late, in a fork": lambda s: appended_by_hand(s.poisoned_turn().fork(), "a"),
    "late and compacted": _late_and_compacted,
    "late call": _late_call,
    "bare content": _bare,
}
