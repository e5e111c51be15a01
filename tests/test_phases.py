"""Turns are played with a known time in each phase, and `trace` must find those times."""

import json
from collections import Counter
from random import Random

import msgspec
import pytest

from dshlab import LogReader, read_turns_csv, trace
from dshlab.diagnosis.tracing.table import write_csv
from dshlab.log.formats import FORMATS
from dshlab.log.phases import PhaseTracer
from dshlab.log.steps import PHASES
from dshlab.log.turns import Turn, TurnTracer
from handmade import ROUTE, Handmade, text

every_format = pytest.mark.parametrize("version", FORMATS)


class Played(Handmade):
    """Keeps its own account of each turn."""

    def begin(self):
        self.start_turn()
        self.spent, self.step_number = Counter(), 0
        return self

    @property
    def step(self):
        return {"turn": self.turn, "step": self.step_number}

    def wait(self, phase, ms):
        self.time += ms
        self.spent[phase] += max(0, ms)

    def start_step(self, after_ms=10):
        self.wait("between_steps" if self.step_number else "prestep", after_ms)
        self.step_number += 1
        self.add("step/start", self.step)
        self.request_header()

    def attempt(self, first_token_ms=100, streaming_ms=50, fails=False):
        """Four streamed events: one alone, and a packed run of three."""
        self.wait("first_token", first_token_ms)
        chunk = {"type": "block-start", "index": 0, "blockType": "text"}
        run = {"index": 0, "dt": [0, 0], "texts": ["a", "b", "c"]}
        if FORMATS[self.version].chunks_are_events:
            self.add("assistant/chunk", {**self.step, "chunk": chunk})
            head = {"type": "text-chunks", "seq0": len(self.rows), "time0": self.time}
            self.rows += [{**head, "data": self.step | run}, None, None]
            data = self.step
        else:
            first = {"type": "chunk", "time": self.time, "chunk": chunk}
            data = self.step | {
                "stream": [first, {"type": "text-chunks", "time0": self.time} | run]
            }
        self.wait("streaming", streaming_ms)
        if not fails:
            data["message"] = self.message("assistant", [text("abc")], {"kind": "model", **ROUTE})
            data["usage"] = {"inputTokens": 7, "cacheReadTokens": 90, "outputTokens": 3}
            self.add("assistant/message", data, surfaceOp="append")
        elif "stream" in data:
            self.add("assistant/attempt", data)

    def pause(self, phase, ms):
        opens, closes = {
            "approval": ("approval/asked", "approval/decided"),
            "retry": ("llm/retry", "llm/retry-started"),
            "compaction": ("compaction/start", "compaction/end"),
        }[phase]
        self.add(opens, {"id": "a"})
        self.wait(phase, ms)
        self.add(closes, {"id": "a"})

    def call(self, call_id, name="bash"):
        self.add("tool/call", {**self.step, "callId": call_id, "name": name, "arguments": "{}"})

    def result(self, call_id, **extra):
        message = self.message("user", [text("ok")], {"kind": "tool", "callId": call_id})
        self.add("tool/result", {**self.step, "message": message, **extra}, surfaceOp="append")

    def end_step(self):
        self.add("step/end", self.step)

    def reopen(self, *open_calls, in_step=True):
        for call_id in open_calls:
            self.result(call_id, error={"code": "TOOL_OUTCOME_UNKNOWN"})
        if in_step:
            self.end_step()
        self.end_turn("interrupted")
        self.add("session/end-seed", after_ms=3_600_000)

    def lines(self):
        return [line for line in super().lines() if line.strip() != b"null"]


@pytest.fixture
def traced(tmp_path):
    return lambda session: trace(session.write(tmp_path / "log.zstd"))


def play_at_random(session, random):
    def ms():
        return random.choice([0, -random.randrange(5_000), *random.sample(range(9_000), 4)])

    def maybe(pause):
        if random.random() < 0.3:
            session.pause(pause, ms())

    session.begin()
    for _ in range(random.randint(1, 4)):
        maybe("compaction")
        session.start_step(ms())
        for _ in range(random.choice([0, 0, 1, 2])):
            session.attempt(abs(ms()), abs(ms()), fails=True)
            session.pause(random.choice(["retry", "compaction"]), ms())
        session.attempt(abs(ms()), abs(ms()))
        calls = [f"c{number}" for number in range(random.randrange(4))]
        for call_id in calls:
            session.wait("tools", ms())
            session.call(call_id)
            maybe("approval")
        for call_id in random.sample(calls, len(calls)):
            maybe("compaction")
            session.wait("tools", ms())
            session.result(call_id)
        if random.random() < 0.2:
            session.call("q", "ask_user_question")
            session.wait("approval", ms())
            session.result("q")
        session.end_step()
    session.wait("between_steps", ms())
    session.end_turn()
    return {phase: session.spent[phase] for phase in PHASES}


@every_format
def test_random_turns_are_split_as_they_were_played(traced, version):
    session, random = Played(version), Random(version)
    played = [play_at_random(session, random) for _ in range(60)]
    found = traced(session)
    assert [turn.phases_ms for turn in found.turns] == played
    assert [turn.total_ms for turn in found.turns] == [sum(each.values()) for each in played]
    assert not any(turn.is_cut for turn in found.turns)
    assert all(run.ended and run.ms >= 0 for run in found.tools)
    steps = found.steps.to_frame()
    for phase in PHASES[1:-1]:
        column = "between_ms" if phase == "between_steps" else f"{phase}_ms"
        assert steps[column].sum() == sum(each[phase] for each in played)


@every_format
def test_a_log_that_stops_at_any_row_adds_up_in_any_batches(tmp_path, version):
    session, random = Played(version), Random(9)
    for _ in range(3):
        play_at_random(session, random)
    reader = LogReader(session.write(tmp_path / "log.zstd"))
    rows = reader.load()

    def split(batches):
        tracer, phases = TurnTracer(reader.header), PhaseTracer("s")
        for batch in batches:
            tracer.feed(batch)
            phases.feed(batch)
        turns = tracer.turns()
        return turns, phases.fill_in(turns)

    for end in range(1, len(rows)):
        turns, _ = whole = split([rows[:end]])
        assert whole == split([row] for row in rows[:end])
        last = turns[-1]
        assert last.is_cut == (rows[end - 1].type != "turn/end")
        assert last.total_ms == (sum(last.phases_ms.values()) or None)
        assert last.phases_ms.get(last.cut_phase) != 0


@every_format
def test_a_step_holds_its_model_tokens_and_attempts(traced, version):
    session = Played(version).begin()
    session.start_step()
    session.attempt(300, 20, fails=True)
    session.pause("retry", 500)
    session.attempt(100, 50)
    session.end_step()
    session.add("compaction/summary")
    for _ in range(2):
        session.start_step(25)
        session.attempt()
        session.end_step()
    session.end_turn()
    steps = traced(session).steps
    step = steps[0]
    assert (step.provider, step.model, step.streamed_events) == (*ROUTE.values(), 8)
    assert (step.first_token_ms, step.streaming_ms, step.retry_ms) == (400, 70, 500)
    assert (step.input_tokens, step.cache_read_tokens, step.output_tokens) == (7, 90, 3)
    assert [each.after_compaction for each in steps] == [False, True, False]


def replied(version=4):
    session = Played(version).begin()
    session.start_step()
    session.attempt()
    return session


@pytest.mark.parametrize(("off_ms", "split"), [(-900, (0, 150)), (900, (150, 0))])
def test_a_chunk_time_outside_its_step_adds_no_time(traced, off_ms, split):
    session = replied()
    session.rows[-1]["data"]["stream"][0]["time"] += off_ms
    session.close_step()
    (step,) = traced(session).steps
    assert (step.first_token_ms, step.streaming_ms) == split


def test_waits_for_the_user_count_once_and_against_no_tool(traced):
    session = replied()
    session.call("a")
    session.call("b", "run_code")
    session.add("approval/asked", {"id": "1"}, after_ms=5)
    session.add("approval/asked", {"id": "2"}, after_ms=1_000)
    session.add("approval/decided", {"id": "1"}, after_ms=1_000)
    session.add("approval/decided", {"id": "2"}, after_ms=1_000)
    session.result("a")
    question = {"subCallId": "b:1", "name": "exit_plan_mode"}
    session.add("tool/ptc-dispatch-start", question, after_ms=20)
    session.add("tool/ptc-dispatch", question, after_ms=60_000)
    session.result("b")
    session.close_step()
    found = traced(session)
    phases_ms = found.turns[0].phases_ms
    assert (phases_ms["approval"], phases_ms["tools"]) == (63_000, 25)
    assert [(run.name, run.ms) for run in found.tools] == [("bash", 5), ("run_code", 25)]


@pytest.mark.parametrize("is_reopened", [False, True])
@pytest.mark.parametrize(
    ("last_event", "cut_phase", "bound_ms"),
    [
        (lambda s: None, "tools", None),
        (lambda s: s.add("agent/inbox/spliced", after_ms=9_000), "tools", 9_000),
        (lambda s: s.add("approval/asked", {"id": "1"}), "approval", None),
    ],
)
def test_a_killed_tool_is_a_lower_bound_or_unknown(
    traced, is_reopened, last_event, cut_phase, bound_ms
):
    session = replied()
    session.call("a")
    last_event(session)
    if is_reopened:
        session.reopen("a")
    found = traced(session)
    (turn,), (step,), (run,) = found.turns, found.steps, found.tools
    assert (turn.cut_phase, turn.phases_ms.get(cut_phase)) == (cut_phase, bound_ms)
    assert turn.total_ms == 160 + (bound_ms or 0)
    assert (step.is_cut, step.between_ms, run.ended, run.ms) == (True, None, False, bound_ms)


@every_format
def test_closers_do_not_make_a_silent_model_fast(traced, version):
    session = Played(version).begin()
    session.start_step()
    session.reopen()
    session.begin()
    session.add("agent/inbox/spliced", after_ms=2)
    session.reopen(in_step=False)
    found = traced(session)
    silent, stalled = found.turns
    assert (silent.cut_phase, silent.total_ms) == ("first_token", 10)
    assert "first_token" not in silent.phases_ms
    assert found.steps[0].first_token_ms is None
    assert (stalled.cut_phase, stalled.total_ms, stalled.phases_ms) == ("prestep", None, {})


def test_a_kill_after_a_finished_step_is_between_steps(traced):
    session = replied()
    session.end_step()
    session.reopen(in_step=False)
    assert traced(session).turns[0].cut_phase == "between_steps"


def test_a_fork_leaves_out_the_steps_and_tools_of_its_parent(traced):
    session = replied()
    session.header |= {"parentSession": "parent", "isSeeded": True}
    session.call("a")
    session.add("session/end-seed", {"inherited": True}, after_ms=5_000)
    session.result("a", error={"code": "TOOL_OUTCOME_UNKNOWN"})
    session.end_step()
    session.end_turn("forked")
    played = play_at_random(session, Random(1))
    found = traced(session)
    assert [turn.phases_ms for turn in found.turns] == [played]
    assert {each.turn for each in (*found.steps, *found.tools)} == {2}


def test_phases_survive_a_csv_and_older_turns_have_none(traced, tmp_path):
    session = Played()
    play_at_random(session, Random(2))
    session.begin().start_step()
    found = traced(session)
    with (path := tmp_path / "turns.csv").open("w") as file:
        write_csv(found.turns, file)
    assert read_turns_csv(path) == found.turns
    assert found.to_frame()["phase_prestep_ms"][1] == 10
    stored = json.loads(msgspec.json.encode(found.turns[0]))
    for added in ("total_ms", "phases_ms", "is_cut", "cut_phase"):
        del stored[added]
    assert msgspec.convert(stored, Turn).total_ms is None
