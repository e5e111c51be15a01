from operator import attrgetter

import pyperf
import pytest

from dshlab import Recipe, Turn, build_report, generate, trace
from dshlab.diagnosis.tracing.turn_csv import read_turns_csv
from dshlab.stats.growth import fit_growth
from dshlab.studies.replay.analysis import ReplayAnalysis
from dshlab.studies.replay.records import REPLAY, ReplaySettings, ReplayTiming, SeenTurn, TimedLog
from dshlab.synth.corpora import content_sha256, ladder
from dshlab.tables import FIELD_TURNS, PUBLISHED_TURNS
from handmade import Handmade


def timed(name, events, times_ms, role="ladder"):
    timings = [ReplayTiming(name, block, "cold", [ms]) for block, ms in enumerate(times_ms)]
    return [TimedLog(name, name, role, 0, events, f"sha-{events}"), *timings]


def seen(session, state, prestep_ms, outcome="stepped", bound_ms=None, compacting=False):
    turn = Turn(session, 1, 0, 1_000, state, outcome, prestep_ms, bound_ms, 0, 9, compacting)
    return SeenTurn("user", turn)


@pytest.mark.parametrize(
    ("replay_ms", "verdict"), [(47, "falsified"), (5_000, "inconclusive"), (15_000, "supported")]
)
def test_the_opening_verdict_follows_the_timings(tmp_path, replay_ms, verdict):
    rows = timed("log", 45_585, [replay_ms * noise for noise in (0.9, 1, 1.05)])
    with REPLAY.create(tmp_path, ReplaySettings(3, 1, 0, True, "The rule.")) as save:
        for row in [*rows, *(SeenTurn("published", t) for t in read_turns_csv(PUBLISHED_TURNS))]:
            save(row)
    assert build_report(tmp_path).answers[0].verdict == verdict
    share = ReplayAnalysis(REPLAY.require(tmp_path).rows).published_stall()[2].share
    assert share.value == pytest.approx(replay_ms / (16_008 - 231))


@pytest.mark.parametrize(
    ("cold", "verdict"),
    [
        ({"prestep_ms": 110}, "supported"),
        ({"prestep_ms": 5_000}, "falsified"),
        ({"prestep_ms": 10}, "inconclusive"),
        ({"prestep_ms": 5_000, "compacting": True}, "inconclusive"),
        ({"prestep_ms": None, "outcome": "stalled", "bound_ms": 30_000}, "falsified"),
        ({"prestep_ms": None, "outcome": "stalled", "bound_ms": 110}, "inconclusive"),
    ],
)
def test_recorded_cold_turns_are_judged_against_their_own_warm_ones(cold, verdict):
    turns = [turn for s in "abc" for turn in (seen(s, "warm", 10), seen(s, "cold", **cold))]
    (compared,) = ReplayAnalysis([*timed("log", 2_000, [180] * 3), *turns]).comparisons()
    assert compared.judged.verdict == verdict


def test_the_control_notices_a_noisy_run():
    rung = timed("rung", 10, [1, 2, 3])
    steady, drifting = (timed("twin", 10, t, "control") for t in ([1.1, 2, 2.9], [2, 4, 6]))
    assert ReplayAnalysis(rung + steady).control_ratio().includes(1)
    assert not ReplayAnalysis(rung + drifting).control_ratio().includes(1)


def test_growth_recovers_a_planted_line_and_a_planted_square():
    sizes = [10 * 2**n for n in range(7)]
    line = fit_growth(sizes, [[(50 + 2 * n) * k for k in (0.98, 1, 1.02)] for n in sizes])
    assert (line.fixed_ms.value, line.per_item_ms.value) == pytest.approx((50, 2))
    assert line.exponent.high < 1
    assert fit_growth(sizes, [[n * n] * 3 for n in sizes]).exponent.value == pytest.approx(2)


def test_every_recipe_still_gives_its_checksum(tmp_path):
    corpora = ladder()
    assert [content_sha256(c.build(tmp_path)) for c in corpora] == [c.sha256 for c in corpora]


def test_the_shipped_field_turns_are_those_of_the_field_logs(shared):
    shipped = attrgetter(*FIELD_TURNS.read_text(encoding="utf-8").split()[0].split(","))
    traced = trace(shared / "field-logs").turns  # These also have phases.
    assert list(map(shipped, read_turns_csv(FIELD_TURNS))) == list(map(shipped, traced))


def test_replay_times_a_log_and_pyperf_opens_the_timings(cli, tmp_path):
    log = generate(Recipe(30_000, restarts=3, cold_prestep_ms=9_039), tmp_path / "log.zstd").path
    result = cli("replay", log, "--quick", "--expanded", "--out", "out", "--json").json
    assert (result["events"], result["cold_turns"]) == (30_000, 3)
    assert result["cold_ms"] > result["warm_ms"] > 0
    assert (result["cold_excess_ms"], result["verdict"]) == (9_000, "falsified")
    suite = pyperf.BenchmarkSuite.load(str(tmp_path / "out/replay.pyperf.json"))
    assert [benchmark.get_nrun() for benchmark in suite] == [3] * 5


def test_a_log_with_no_turns_is_timed_and_judged_inconclusive(cli, tmp_path):
    log = Handmade(id="odd\nid ").write(tmp_path / "log.zstd")
    assert cli("replay", log, "--quick", "--json").json["verdict"] == "inconclusive"
