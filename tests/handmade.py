"""Small logs built event by event, for shapes that the generator does not write."""

from dshlab.log.formats import FORMATS
from dshlab.log.rewriter import FrameWriter, encode_row

ROUTE = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}


def text(words):
    return {"type": "text", "text": words}


class Handmade:
    def __init__(self, version=0, **header):
        seeded = {} if FORMATS[version].cut_in_header else {"isSeeded": False}
        self.version = version
        self.header = {
            "type": "session", "version": version, "id": "handmade", "createdAt": 1,
            "cwd": "/tmp/ws", "delegationDepth": 0, **seeded, **header,
        }  # fmt: skip
        self.rows = []
        self.time = 1_000
        self.turn = 0

    @property
    def step(self):
        return {"turn": self.turn, "step": 1}

    def add(self, event_type, data=None, after_ms=0, **envelope):
        self.time += after_ms
        seq = len(self.rows)
        row = {"type": event_type, "seq": seq, "time": self.time, "data": data or {}, **envelope}
        self.rows.append(row)
        return seq

    def start_turn(self):
        self.turn += 1
        return self.add("turn/start", {"turn": self.turn}, after_ms=60_000)

    def end_turn(self, kind="completed", after_ms=0):
        self.add("turn/end", {"turn": self.turn, "reason": {"kind": kind}}, after_ms)

    def message(self, role, content, source):
        return {"id": f"m{len(self.rows)}", "role": role, "content": content, "source": source}

    def user(self, *content):
        data = self.message("user", list(content), {"kind": "user"})
        return self.add("user/message", data, surfaceOp="append")

    def request_header(self, **fields):
        header = {"config": ROUTE, **fields}
        self.add("request/header", {"header": header, "reason": "initial"})

    def reply(self, *content, chunks=None, usage=None):
        message = self.message("assistant", list(content), {"kind": "model", **ROUTE})
        data = {**self.step, "message": message, **({"usage": usage} if usage else {})}
        envelope = {}
        if not FORMATS[self.version].chunks_are_events:
            data["stream"] = [{"type": "chunk", "time": 1, "chunk": c} for c in chunks or []]
        elif chunks is not None:
            seqs = [self.add("assistant/chunk", {**self.step, "chunk": c}) for c in chunks]
            envelope["sourceEventSeqs"] = seqs
        return self.add("assistant/message", data, surfaceOp="append", **envelope)

    def open_step(self, prestep_ms=10):
        self.start_turn()
        self.add("step/start", self.step, prestep_ms)
        if self.turn == 1 and FORMATS[self.version].system_on_surface:
            plugin = {"kind": "plugin", "plugin": "@deepseek-ai/dsh-system-prompt"}
            source = {"kind": "system-prompt"} if self.version >= 4 else plugin
            message = self.message("system", [text("Be brief.")], source)
            self.add("system/message", {**self.step, "message": message}, surfaceOp="append")

    def close_step(self):
        self.add("step/end", self.step)
        self.end_turn()

    def whole_turn(self, prompt="hello", prestep_ms=10):
        self.open_step(prestep_ms)
        self.user(text(prompt))
        if self.turn == 1:
            self.request_header()
        self.reply(text("done"))
        self.close_step()
        return self

    def lines(self):
        return [encode_row(row) for row in (self.header, *self.rows)]

    def write(self, path):
        return write_frames(path, self.lines())


def write_frames(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = FrameWriter(file, compressed=path.suffix != ".jsonl")
        for frame in frames:
            writer.write(frame)
    return path
