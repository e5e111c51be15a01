"""The reader, meter and traces against what the real harness wrote and reported."""

import csv
import json
from collections import Counter

import pytest

from dshlab import LogReader, TokenMeter, find_logs, measure_log, trace
from dshlab.log.chunks import expand
from dshlab.log.homes import session_folder


@pytest.fixture(scope="module")
def scenarios(shared):
    found = [
        (path.parent, json.loads(path.read_text(encoding="utf-8")))
        for path in sorted(shared.glob("recorded-logs/*/*/expected.json"))
    ]
    assert len(found) >= 28
    return found


def load(log):
    reader = LogReader(log)
    return reader.header, reader.load()


def assert_same(ours, theirs):
    assert (ours.log_revision, ours.total_tokens, ours.surface_tokens, ours.node_count) == tuple(
        theirs[key] for key in ("logRevision", "totalTokens", "surfaceTokens", "nodeCount")
    )
    assert ours.baseline_kind == theirs["baseline"]["kind"]
    assert ours.baseline_tokens == theirs["baseline"]["tokens"]
    assert ours.surface_delta_tokens == theirs["surfaceDeltaTokens"]


def test_meter_equals_every_recorded_measure_node_by_node(scenarios):
    measured = [(home, facts) for home, facts in scenarios if facts.get("measure")]
    assert len(measured) >= 22
    for home, facts in measured:
        assert_same(measure_log(home / facts["log"]), facts["measure"])
        header, rows = load(home / facts["log"])
        meter = TokenMeter(header.version)
        meter.sync(rows)
        assert meter.nodes() == [(n["seq"], n["tokens"]) for n in facts["measure"]["nodes"]]


def test_warm_meter_equals_the_measure_after_every_recorded_turn(scenarios):
    checked = 0
    for home, facts in scenarios:
        header, rows = load(home / facts["log"])
        events = list(expand(rows))
        meter = TokenMeter(header.version)
        for turn in facts.get("turns", []):
            if expected := turn.get("measureAfter"):
                meter.sync(events[: expected["logRevision"]])
                assert_same(meter.measure(), expected)
                checked += 1
    assert checked >= 77


def test_cold_turns_equal_the_recorded_ones(scenarios):
    for home, facts in scenarios:
        turns = trace((home / facts["log"]).parent).turns
        cold = [turn.turn for turn in turns if turn.state == "cold"]
        assert cold == facts.get("sourceColdTurns", []) + facts["coldTurns"], home


def test_discovery_picks_the_generation_and_folder_that_the_harness_used(scenarios):
    for home, facts in scenarios:
        log = home / facts["log"]
        assert log in find_logs(home)
        header, _ = load(log)
        assert session_folder(home, header.cwd, header.id) == log.parent


def test_intermediate_formats_give_the_totals_of_their_source(shared):
    source = measure_log(shared / "recorded-logs/0.1.2rc1/healthy")
    for log in shared.glob("recorded-logs/derived-v1-v2/healthy/*"):
        assert measure_log(log).total_tokens == source.total_tokens


def test_meter_equals_the_harness_on_the_field_logs(shared):
    expected = json.loads((shared / "field-logs/expected-meter.json").read_text(encoding="utf-8"))
    logs = {log.parent.name: log for log in find_logs(shared / "field-logs")}
    for session_id, figures in expected.items():
        measurement = measure_log(logs[session_id])
        assert {key: getattr(measurement, key) for key in figures} == figures


def test_field_logs_have_their_indexed_sizes(shared):
    with (shared / "field-logs/index.csv").open(encoding="utf-8") as file:
        index = {row["session_id"]: row for row in csv.DictReader(file)}
    for log in find_logs(shared / "field-logs"):
        measurement, facts = measure_log(log), index[log.parent.name]
        assert measurement.log_revision == int(facts["events"])
        assert measurement.node_count == int(facts["final_surface_nodes"])


def test_field_turns_are_classed_and_the_slowest_holds_a_compaction(shared):
    turns = trace(shared / "field-logs").turns
    assert Counter(t.state for t in turns) == {"first": 12, "fork": 5, "cold": 12, "warm": 73}
    slowest = max(turns, key=lambda turn: turn.prestep_ms or 0)
    assert (slowest.turn, slowest.state, slowest.prestep_ms) == (26, "warm", 31_041)
    assert slowest.compacting
    assert slowest.compaction_ms > 30_000
