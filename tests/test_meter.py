import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab import LabError, LogReader, Recipe, TokenMeter, generate, measure_log
from dshlab.log.chunks import cites_exactly, expand
from dshlab.meter.pricing import js_json
from handmade import ROUTE, Handmade, text

USAGE = {"inputTokens": 1, "outputTokens": 1}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("meter") / "log.zstd"


def delta(words, index=0):
    return {"type": "text-delta", "index": index, "text": words}


def replied(version=0, **reply):
    session = Handmade(version)
    session.open_step()
    session.user(text("12345"))  # 2 + 4 + 4 tokens
    session.request_header()
    session.reply(text("1234"), **reply)  # 1 + 4 + 4 tokens
    return session


def test_an_empty_log_has_no_baseline(log):
    measured = measure_log(Handmade().write(log))
    assert (measured.baseline_kind, measured.total_tokens, measured.log_revision) == ("none", 0, 0)


@pytest.mark.parametrize(("version", "total"), [(0, 1_010), (4, 1_000)])
def test_usage_covers_the_prompt_of_its_own_step_only_from_v3(log, version, total):
    usage = {"inputTokens": 900, "cacheReadTokens": 90, "cacheWriteTokens": 9, "outputTokens": 1}
    measured = measure_log(replied(version, chunks=[delta("1234")], usage=usage).write(log))
    assert (measured.baseline_kind, measured.total_tokens) == ("usage", total)


@pytest.mark.parametrize(
    ("chunks", "reply_tokens"),
    [
        (None, 9),
        ([], 0),
        ([delta("12345"), delta("x", index=1), delta("678")], 2 + 4 + 1 + 4 + 4),
        ([delta("x"), {"type": "block-end", "index": 0, "block": text("x" * 40)}], 18),
        (
            [
                {"type": "tool-call-delta", "index": 0, "name": "read", "argumentsDelta": "{}"},
                {"type": "finish", "reason": {"kind": "max-tokens"}},
            ],
            0,
        ),
    ],
)
def test_the_anchor_prices_what_was_streamed_and_not_what_was_stored(log, chunks, reply_tokens):
    measured = measure_log(replied(chunks=chunks, usage=USAGE).write(log))
    assert measured.surface_delta_tokens == 19 - reply_tokens


@pytest.mark.parametrize(
    ("change", "kind"),
    [({"tools": []}, "usage"), ({"config": {**ROUTE, "maxTokens": 5}}, "estimated")],
)
def test_usage_holds_only_while_the_request_header_is_equal(log, change, kind):
    session = replied(usage={"inputTokens": 500, "outputTokens": 1})
    session.request_header(**change)
    assert measure_log(session.write(log)).baseline_kind == kind


def test_a_bad_citation_is_an_error_even_when_a_later_reply_replaces_the_anchor(log):
    session = replied(chunks=[delta("a"), delta("b")], usage=USAGE)
    session.rows[-1]["sourceEventSeqs"][0] = 2
    session.close_step()
    with pytest.raises(LabError, match="seq 6 cites seq 2"):
        measure_log(session.whole_turn().write(log))


@pytest.mark.parametrize(
    ("misplace", "cause"),
    [
        (lambda s: s.add("step/start", s.step), "while another is open"),
        (lambda s: s.add("step/end", {"turn": 1, "step": 2}), "not open"),
        (lambda s: (s.close_step(), s.reply(text("late"))), "outside its step"),
        (lambda s: s.rows[-1].update(surfaceOp={"op": "replace", "start": 0, "end": 2}), "range"),
    ],
)
def test_it_throws_where_the_harness_does(log, misplace, cause):
    session = replied()
    misplace(session)
    with pytest.raises(LabError, match=cause):
        measure_log(session.write(log))


def test_a_warm_sync_reads_only_new_rows(log):
    reader = LogReader(Handmade().whole_turn().whole_turn().write(log))
    rows = reader.load()
    meter = TokenMeter(0)
    meter.sync(rows[:7])
    meter.sync([None] * 7 + rows[7:])
    assert meter.measure() == measure_log(log)


@given(st.integers(0, 10**6), st.sampled_from([0, 3, 4]), st.lists(st.integers(0, 1_200)))
def test_packed_expanded_and_incremental_folds_agree(log, seed, version, stops):
    log = log.with_name("generated.zstd")
    generate(Recipe(1_200, version, seed, step_deltas=40, compactions=1), log)
    events = list(expand(LogReader(log).load()))
    assert [event.seq for event in events] == list(range(1_200))
    meter = TokenMeter(version)
    for stop in [*sorted(stops), 1_200]:
        meter.sync(events[:stop])
        assert meter.measure().log_revision == stop
    assert meter.measure() == measure_log(log)


@given(st.sampled_from([1, 8, 95, 990, 99_990]), st.integers(2, 1_200))
def test_a_whole_citation_is_recognised_in_both_dialects_and_one_with_a_hole_is_not(first, more):
    last = first + more
    flat = list(range(first, last + 1))
    for seqs, whole in [(flat, True), ([[first, last]], True), (flat[:1] + flat[2:], False)]:
        assert cites_exactly(msgspec.Raw(msgspec.json.encode(seqs)), first, last) == whole


def test_numbers_are_spelled_as_javascript_spells_them():
    numbers = [1.0, -0.0, 100.0, 0.1, 1e-6, 1e-7, 1.5e20, 1e21, 12]
    assert js_json(numbers) == "[1,0,100,0.1,0.000001,1e-7,150000000000000000000,1e+21,12]"
