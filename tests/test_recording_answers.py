"""Whom a recording names, from made-up journals. No harness runs here."""

import json
import sys
from itertools import pairwise

import msgspec
import pytest

from dshlab.studies.recording.answer import answer
from dshlab.studies.recording.reading import read_processes

MODEL, TOOL, USER = range(3)
SAMPLE_MS = 10
STOCK = "file:///dsh/node_modules/@deepseek-ai/dsh-session/index.js"


def file_of(plugin):
    return f"file:///plugins/{plugin}/{plugin}.mjs"


class Journal:
    """A process that is ready after 100 ms, and idle unless it is said to be `busy`."""

    def __init__(self, folder):
        self.folder, self.entries, self.stretches, self.sites, self.turns = folder, [], [], {}, 0
        self.notes = [{"kind": "process", "epoch_ms": 1e12, "pid": 1, "at_ms": 0}]
        for label in ("model", "tool", "user"):
            self.site(label)
        self.mark("0 end", 100)

    def note(self, kind, **fields):
        self.notes.append({"kind": kind, **fields})

    def mark(self, name, at_ms, **fields):
        self.note("mark", name=name, at_ms=at_ms, cpu_ms=0, peak_mib=0, **fields)

    def site(self, label, plugin=None, parent=-1, **fields):
        if (key := (label, plugin, parent)) not in self.sites:
            self.sites[key] = len(self.sites)
            if plugin:
                url = file_of(plugin)
                self.note("plugin", id=plugin, row=plugin, module=url, origin="foreign", url=url)
                is_call = label.startswith(("session", "a server")) and not fields
                place = {"entry": plugin} if is_call else {"owner": plugin, "url": url, "line": 1}
                fields = place | fields
            self.note("site", id=self.sites[key], parent=parent, label=label, **fields)
        return self.sites[key]

    def turn(self, start_ms, request_ms, end_ms):
        self.turns += 1
        self.mark(f"{self.turns} begin", start_ms, wait="warm", session=f"s{self.turns}")
        for name, at_ms in ("step/start", request_ms), ("request", request_ms), ("end", end_ms):
            self.mark(f"{self.turns} {name}", at_ms)

    def hold(self, site, start_ms, end_ms):
        for value, at_ms in (site, start_ms), (-1, end_ms):
            self.entries.append([len(self.entries), "hold", value, at_ms])

    def listens(self, plugin, start_ms, end_ms, event="agent/pre-step"):
        site = self.site(event, plugin, listener=True)
        self.hold(site, start_ms, end_ms)
        return site

    def theirs(self, site, start_ms, end_ms):
        self.hold(site, start_ms, end_ms)
        for is_open, at_ms in (True, start_ms), (False, end_ms):
            self.note("theirs", label=("model", "tool", "user")[site], open=is_open, at_ms=at_ms)

    def call(self, site, start_ms, end_ms):
        index = len(self.entries)
        self.entries += [[index, "call", site, start_ms], [index + 1, "return", index, end_ms]]

    def busy(self, start_ms, end_ms, plugin=None):
        self.stretches.append((start_ms, end_ms, file_of(plugin) if plugin else STOCK))

    def write(self, length_ms):
        urls = sorted({url for *_, url in self.stretches})
        frames = [("(root)", ""), ("(idle)", ""), *(("work", url) for url in urls)]
        unplaced = {"lineNumber": 0, "scriptId": "0"}
        nodes = [
            {"id": at, "callFrame": {"functionName": name, "url": url} | unplaced}
            for at, (name, url) in enumerate(frames)
        ]
        nodes[0]["children"] = list(range(1, len(nodes)))
        samples = [1] * (length_ms // SAMPLE_MS)
        for start_ms, end_ms, url in self.stretches:
            for at in range(start_ms // SAMPLE_MS, end_ms // SAMPLE_MS):
                samples[at] = 2 + urls.index(url)
        deltas_us = [1000 * SAMPLE_MS] * len(samples)
        profile = {"nodes": nodes, "samples": samples, "timeDeltas": deltas_us}
        self.note("profile", profile=profile, start_ms=0, end_ms=length_ms)
        for from_ms, at_ms in pairwise(range(0, length_ms + 1, 1000)):
            self.note("segment", from_ms=from_ms, at_ms=at_ms, cpu_ms=at_ms)
        self.note("entries", entries=self.entries)
        self.note("ended", at_ms=length_ms)
        (self.folder / "journal").mkdir(parents=True)
        (self.folder / "journal/1-1.jsonl").write_text("\n".join(map(json.dumps, self.notes)))

    def read(self):
        return [process for process, _ in read_processes(self.folder)]

    def answer(self, length_ms=20_000):
        self.write(length_ms)
        return answer(self.read())


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


def named(result):
    return [stall.culprit for stall in result.stalls]


def reads_for_a_route(journal, plugin, start_ms):
    """Stock code does the work, after the route's first `await`, with pauses for the disk."""
    route = journal.site("route /stats", plugin)
    for at_ms in range(start_ms, start_ms + 6000, 200):
        journal.call(journal.site("sessionQuery.readSession", plugin, route), at_ms, at_ms + 200)
        journal.busy(at_ms, at_ms + 150)


def test_each_plugin_is_named_with_its_route_and_call(journal):
    for index, plugin in enumerate("abcd"):
        reads_for_a_route(journal, plugin, 1000 + 8000 * index)
    result = journal.answer(40_000)
    assert sorted(named(result)) == list("abcd")  # And not DSH, for the pauses.
    sentences = [result.summary, *result.explanation]
    assert len(sentences) == 4
    assert all("route /stats" in s and "calls to sessionQuery.readSession" in s for s in sentences)


@pytest.mark.parametrize(("server_ms", "culprits"), [(1500, ["memory"]), (50, [])])
def test_a_wait_for_a_server(journal, server_ms, culprits):
    journal.turn(1000, 1000 + server_ms, 4000)
    listener = journal.listens("memory", 1000, 1000 + server_ms)
    journal.call(journal.site("a server", "memory", listener), 1000, 1000 + server_ms)
    result = journal.answer()
    assert named(result) == culprits
    assert ("1 request to a server" in result.summary) == bool(culprits)


@pytest.mark.parametrize("is_in_a_turn", [False, True])
def test_stock_listing_is_its_own_with_its_call(journal, is_in_a_turn):
    if is_in_a_turn:
        journal.turn(500, 600, 9000)
        journal.listens("bystander", 1000, 5000)  # Its timer cannot fire.
    journal.call(journal.site("sessionQuery.listSessions"), 1000, 5000)
    journal.busy(1000, 5000)
    result = journal.answer()
    assert (named(result), result.culprit_is_stock) == ([None], True)
    assert "sessionQuery.listSessions" in result.summary


@pytest.mark.parametrize("whose", [MODEL, TOOL, USER])
def test_the_model_a_tool_and_the_user_are_not_charged(journal, whose):
    journal.turn(1000, 1050, 9100)
    journal.listens("bystander", 1000, 1050)
    journal.theirs(whose, 1100, 9100)
    result = journal.answer()
    time = result.turn_time
    assert result.verdict == "clear"
    assert (time.model_ms, time.tools_ms, time.approval_ms)[whose] == 8000


def test_a_tool_that_a_plugin_supplies_is_not_charged(journal):
    journal.turn(1000, 1050, 9100)
    journal.theirs(TOOL, 1100, 9100)
    journal.busy(1100, 3000, "supplier")
    journal.call(journal.site("sessionQuery.readSession", "supplier"), 3000, 5000)
    journal.busy(3000, 5000)
    journal.hold(journal.site("a program", "supplier", owner=None), 5000, 7000)
    journal.busy(7000, 9000, "supplier")
    assert journal.answer().verdict == "clear"


def test_a_plugin_that_blocks_while_the_model_answers_is_named(journal):
    journal.turn(1000, 1050, 9100)
    journal.listens("timer", 1000, 1010)
    journal.theirs(MODEL, 1100, 9100)
    journal.busy(2000, 5000, "timer")
    assert named(journal.answer()) == ["timer"]


def test_work_on_streamed_events_is_not_the_models_time(journal):
    journal.turn(1000, 1050, 9100)
    journal.theirs(MODEL, 1100, 9100)
    journal.listens("reader", 6100, 9100, "session/event")
    time = journal.answer().turn_time
    assert (time.model_ms, time.plugins_ms) == (5000, 3000)


def test_no_compaction_is_charged_to_the_plugin_that_awaits_it(journal):
    journal.turn(1000, 5100, 15_000)
    for start_ms in (1000, 8000):
        journal.listens("compactor", start_ms, start_ms + 4100)
        journal.mark("1 compaction/start", start_ms + 50)
        journal.mark("1 compaction/end", start_ms + 4050)
    assert journal.answer().verdict == "clear"


@pytest.mark.parametrize(
    ("event", "each_ms", "times"), [("agent/pre-step", 100, 20), ("session/event", 10, 200)]
)
def test_a_little_at_each_step_or_event_is_named(journal, event, each_ms, times):
    journal.turn(1000, 1010, 12_000)
    for at_ms in range(1100, 11_100, 10_000 // times):
        journal.listens("nibbler", at_ms, at_ms + each_ms, event)
    result = journal.answer()
    assert [(stall.culprit, stall.ms) for stall in result.stalls] == [("nibbler", 2000)]
    assert f"{event} listener" in result.summary and f"up to {each_ms}" in result.summary


def test_the_turns_of_another_session_do_not_add_up_against_a_plugin(journal):
    journal.turn(1000, 1010, 12_000)
    for at_ms in range(2000, 11_000, 500):
        journal.turn(at_ms, at_ms + 100, at_ms + 300)
        journal.listens("bystander", at_ms, at_ms + 100)
    assert journal.answer().verdict == "clear"


@pytest.mark.parametrize("blocker", [None, "blocker"])
def test_a_plugin_that_waits_while_another_session_blocks_is_not_named(journal, blocker):
    journal.turn(1000, 4100, 5000)
    journal.turn(1010, 4100, 5000)
    journal.site("agent/pre-step", "blocker", listener=True)
    journal.listens("bystander", 1000, 4050)
    journal.busy(1020, 4020, blocker)
    assert set(named(journal.answer())) == {blocker}


@pytest.mark.parametrize(
    ("level_mib", "grows"),
    [
        (lambda at: 100 + 5 * at, True),
        (lambda at: 100 + 10 * max(at - 60, 0), True),
        (lambda at: 100 + 600 * (at > 50), False),
        (lambda at: 100 + 100 * (at % 7), False),
    ],
    ids=["all along", "late", "once", "garbage"],
)
def test_memory_that_keeps_growing_is_said(journal, level_mib, grows):
    journal.turn(1000, 1050, 1100)
    for at in range(120):
        journal.note("memory", at_ms=100 * at, rss_mib=level_mib(at), used_mib=level_mib(at))
    result = journal.answer()
    assert ("keeps growing" in result.summary, result.verdict != "clear") == (grows, grows)


def lines_run_to_judge(folder, turns):
    journal, lines = Journal(folder), 0
    journal.call(journal.site("a server", "listener"), 500, 1000 * turns)
    for at_ms in range(1000, 1000 * turns, 1000):
        journal.turn(at_ms, at_ms + 100, at_ms + 200)
        journal.theirs(MODEL, at_ms + 100, at_ms + 200)
        for _ in range(10):
            journal.call(journal.site("sessions.flush"), at_ms, at_ms + 5)
    journal.write(1000 * turns)

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        answer(journal.read())
    finally:
        sys.settrace(before)
    return lines


def test_judging_is_linear(tmp_path):
    few, many = (lines_run_to_judge(tmp_path / str(turns), turns) for turns in (40, 160))
    assert many < 4.3 * few


def test_the_records_of_a_long_stall_are_small(journal):
    journal.turn(1000, 9000, 9500)
    for step in range(30_000):
        journal.listens("spinner", 1000 + step / 4, 1000.24 + step / 4)
    assert named(journal.answer()) == ["spinner"]
    assert len(msgspec.json.encode(journal.read())) < 200_000
