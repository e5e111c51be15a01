"""Verdicts on made-up records: each can come out either way, and none outruns its evidence."""

from collections import Counter

import pytest
from msgspec.structs import replace

from dshlab.stats.length import Length, median_length
from dshlab.studies.stall.analysis.breakdown import breakdowns
from dshlab.studies.stall.analysis.controls import check_controls
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import PublishedRow, compare_table
from dshlab.studies.stall.analysis.scaling import cold_points, fit_powers, fit_stock_line
from dshlab.studies.stall.analysis.signatures import find_signatures, tells_apart
from dshlab.studies.stall.analysis.verdicts import judge_all
from dshlab.studies.stall.chapter.published_table import read_rows
from dshlab.studies.stall.records import Process
from stall_worlds import World

READ, QUADRATIC, REMOTE = "read-event-habit", "quadratic-meter-habit", "remote-call-habit"
CAUSES = ("stock", READ, QUADRATIC)

# Worlds in which the predictions named are wrong.
CONTRARY = [
    (World(bare_us=2, proxy_us=0), ["bare-replay", "proxied-replay"]),
    (World(log_read_us=10), ["log-loading"]),
    (World(compaction_us=10), ["compaction-in-window"]),
    (World(read_us=0, quadratic_us=0, server_factor=0, noise=0.005), [READ, QUADRATIC, REMOTE]),
    (World(server_seq_power=1), [f"growth/{REMOTE}"]),
    (World(compact_asks_server=True), [f"compact-same-process/{REMOTE}"]),
    (World(compact_runs_listeners=True), ["cold-compact-tells-habits-apart"]),
    (
        World(stock_surface_power=1, read_surface_power=0.2, quadratic_power=1),
        [f"growth/{cause}" for cause in CAUSES],
    ),
    (World(compact_shrinks_log=True), [f"compact-then-restart/{c}" for c in ("stock", QUADRATIC)]),
    (
        World(compact_helps=False),
        [
            *(f"compact-same-process/{cause}" for cause in CAUSES),
            f"compact-then-restart/{READ}",
            f"compact-at-load/{READ}",
        ],
    ),
    (
        World(migration_factor=1),
        [f"release-{release}/{c}" for release in ("0.1.5rc1", "0.2.1rc2") for c in CAUSES],
    ),
]


def first_step_changed(is_meant, change):
    """An edit of the first turn or compaction of some arms. Nothing follows one that failed."""

    def edit(row):
        if not (isinstance(row, Process) and is_meant(row.arm)):
            return row
        boot, opening, first, *later = row.trace.waits
        first = replace(first, **change(first))
        waits = [boot, opening, first, *(later if first.returned else ())]
        return replace(row, trace=replace(row.trace, waits=waits))

    return lambda rows: list(map(edit, rows))


def timed_out(prefix, bound_ms=None):
    def stuck(wait):
        lower_bound_ms = bound_ms or wait.prestep_ms
        return {"outcome": "timeout", "prestep_ms": None, "lower_bound_ms": lower_bound_ms}

    return first_step_changed(lambda arm: arm.startswith(prefix), stuck)


@pytest.mark.parametrize("outcome", ["error", "crashed"])
def test_a_turn_that_fails_is_a_gap_and_never_a_short_wait(outcome):
    arm = f"{READ}/45585x91/0.2.1rc2/cold"
    failing = first_step_changed(arm.__eq__, lambda _: {"outcome": outcome})
    [gap] = World().observed(failing).gaps()
    assert (gap.reason, gap.arms) == ("the harness failed", [arm])
    assert World().judged(failing)[f"release-0.2.1rc2/{READ}"].verdict == "inconclusive"


def test_every_prediction_holds_in_the_world_that_it_describes():
    verdicts = World().judged()
    assert {name: found.verdict for name, found in verdicts.items()} == {
        name: found.predicted for name, found in verdicts.items()
    }
    assert verdicts["bare-replay"].share.value == pytest.approx(0.1 / 2.1, rel=0.1)
    assert verdicts["proxied-replay"].share.value == pytest.approx(2 / 2.1, rel=0.1)


@pytest.mark.parametrize(("world", "names"), CONTRARY, ids=[names[0] for _, names in CONTRARY])
def test_a_wrong_prediction_gets_the_opposite_verdict(world, names):
    verdicts = world.judged()
    for name in names:
        assert verdicts[name].verdict not in (verdicts[name].predicted, "inconclusive"), name


def test_compacting_at_load_is_charged_for_its_own_time():
    free = first_step_changed(lambda arm: arm.endswith("/guard"), lambda _: {"ms": 1})
    for name in ("compact-at-load/stock", f"compact-at-load/{QUADRATIC}"):
        assert World().judged()[name].verdict == "falsified"
        assert World().judged(free)[name].verdict == "supported"


def test_limits_come_from_the_records():
    world = World()
    rows = world.rows()
    bare = world.design.hypotheses[0]
    lenient = replace(bare, test=replace(bare.test, supported_above=0.01))
    observed = Observed(replace(world.design, hypotheses=(lenient,)), rows)
    assert judge_all(observed, check_controls(observed))["bare-replay"].verdict == "supported"


@pytest.mark.parametrize("level", ["quick", "full"])
@pytest.mark.parametrize(
    "flaw", [{"planted_seen": 1.31}, {"planted_seen": 0.3}, {"sham_factor": 3}, {"again_factor": 4}]
)
def test_a_control_that_is_off_does_not_void_an_effect_far_larger(level, flaw):
    verdicts = World(level, **flaw).judged()
    assert [verdicts[name].verdict for name in (READ, QUADRATIC, REMOTE)] == ["supported"] * 3
    assert "range of 3 runs" in verdicts[READ].evidence


def test_a_control_that_is_off_voids_an_effect_of_its_own_size():
    found = World(planted_seen=1.31).judged()["compact-same-process/stock"]
    assert found.verdict == "inconclusive"
    assert "a control was off by" in found.evidence


def test_compact_and_a_prompt_tell_the_three_plugins_apart():
    signatures = find_signatures(World().observed())
    assert {each.plugin: each.slow_steps for each in signatures} == {
        READ: (False, False), QUADRATIC: (True, False), REMOTE: (False, True)
    }  # fmt: skip
    assert tells_apart(signatures)
    assert not tells_apart(find_signatures(World(compact_asks_server=True).observed()))


@pytest.mark.parametrize(
    ("world", "name", "doubt"),
    [
        (World(sham_factor=100), READ, "between the limits"),
        (World(sham_factor=3), "proxied-replay", "control was off"),
        (World(timers_work=False), "log-loading", "timer"),
        (World(timers_work=False), "compaction-in-window", "timer"),
        (World(read_us=0.6), READ, "not to a stall"),
        (World(server_factor=0.1), REMOTE, "not to a stall"),
        (World(read_surface_power=0.3), READ, "not to a stall"),  # Warm turns are slow too.
        (World(again_factor=20), "proxied-replay", "control was off"),
        (World(bare_us=0.6), "bare-replay", "between the limits"),
        (World(bare_us=0, proxy_us=0, noise=0.3), "proxied-replay", "not clearly slower"),
    ],
)
def test_weak_evidence_is_inconclusive_and_says_why(world, name, doubt):
    found = world.judged()[name]
    assert found.verdict == "inconclusive"
    assert doubt in found.evidence


def test_a_plugin_that_never_returns_is_a_stall_of_at_least_the_timeout():
    world = World(read_us=20)
    assert world.observed().typical(f"{READ}/45585x91/0.1.2rc1/cold") == Length(60_000, True)
    found = world.judged()[READ]
    assert found.verdict == "supported"
    assert found.evidence.startswith("at least")


def test_a_timeout_never_counts_as_a_short_wait():
    name, arm = f"release-0.2.1rc2/{READ}", f"{READ}/45585x91/0.2.1rc2"
    assert World().judged(timed_out(arm))[name].verdict == "inconclusive"
    assert World().judged(timed_out(arm, bound_ms=60_000))[name].verdict == "falsified"


def test_a_remedy_is_not_dismissed_against_a_baseline_that_timed_out():
    verdicts = World().judged(timed_out(f"{QUADRATIC}/18000x91/0.1.2rc1/cold"))
    assert verdicts[f"compact-then-restart/{QUADRATIC}"].verdict == "inconclusive"
    assert verdicts[f"compact-same-process/{QUADRATIC}"].verdict == "supported"


def test_a_compaction_that_times_out_cures_nothing():
    verdicts = World(quadratic_us=1).judged()
    for remedy in ("compact-same-process", "compact-then-restart", "compact-at-load"):
        assert verdicts[f"{remedy}/{QUADRATIC}"].verdict == "inconclusive"


def test_a_median_is_a_bound_only_if_a_bound_could_move_it():
    assert median_length([Length(1), Length(2), Length(9, True)]) == Length(2)
    assert median_length([Length(1, True), Length(2), Length(9)]) == Length(2, True)
    assert median_length([Length(1), Length(9, True)]) == Length(5, True)
    assert median_length([]) is None


def test_fits_recover_the_planted_costs_despite_timeouts():
    observed = World(quadratic_us=0.01).observed()
    seq, surface = fit_powers(observed, QUADRATIC)
    # Read as finished at 14 s, a timeout would pull the power of seq down.
    assert any(wait.censored for _, wait in cold_points(observed, QUADRATIC))
    assert (seq.value, surface.value) == pytest.approx((2, 0), abs=0.04)
    line = fit_stock_line(observed)
    assert line.per_item_ms.value == pytest.approx(0.0021, rel=0.05)


def test_the_breakdown_finds_each_planted_part():
    large, _, read, _ = breakdowns(World(noise=0).observed())
    assert (large.bare_replay_ms, large.proxy_ms, large.plugin_ms, large.rest_ms) == pytest.approx(
        (52.6, 1052.8, 0, 10), abs=0.1
    )
    assert read.plugin_ms == pytest.approx(4.4 * 45.585 * 91)


def test_the_published_table_picks_a_cause_only_when_one_leads():
    rows = read_rows()
    assert Counter(row.step for row in rows) == {
        "cold": 4, "warm": 3, "after-compact": 3, "compact": 1
    }  # fmt: skip
    fit = compare_table(World().observed(), rows)
    assert fit.best == READ
    assert fit.misfits(READ) < fit.misfits(REMOTE) < fit.misfits("stock")
    assert fit.matches[QUADRATIC][-1].fit == "too slow"
    no_plugin_fits = World(read_us=0, quadratic_us=0, server_factor=0)
    assert compare_table(no_plugin_fits.observed(), rows).best is None
    only_cold = [row for row in rows if row.step == "cold"]
    assert compare_table(World().observed(), only_cold).best is None
    # No server can keep a turn waiting past the cap, and two of those turns waited longer.
    fits = [match.fit for match in compare_table(World().observed(), only_cold).matches[REMOTE]]
    assert fits == ["fits", "fits", "too fast", "too fast"]


@pytest.mark.parametrize(
    ("seq", "published", "fit"),
    [
        (45_585, Length(16_000), "fits"),
        (45_585, Length(1_000), "too slow"),
        (45_585, Length(1_000, True), "fits"),
        (45_585, Length(90_000, True), "too fast"),
        (93_333, Length(25_000), "untested"),  # Ours is of a smaller log, so it is only a bound.
        (93_333, Length(5_000), "too slow"),
        (400_000, Length(40_000, True), "fits"),
        (400_000, Length(400_000, True), "untested"),
        (2_000, Length(500), "untested"),
    ],
)
def test_bounds_on_either_side_are_compared_as_bounds(seq, published, fit):
    row = PublishedRow("cold", (seq,), published, "")
    assert compare_table(World().observed(), [row]).matches[READ][0].fit == fit


def test_an_interrupted_run_gives_no_verdict_that_the_whole_run_contradicts():
    world = World()
    whole, rows = world.judged(), world.rows()
    decided = []
    for end in range(0, len(rows) - 1, 11):
        partial = world.judged(lambda rows, end=end: rows[:end])
        given = {name: v.verdict for name, v in partial.items() if v.verdict != "inconclusive"}
        assert given.items() <= {(name, v.verdict) for name, v in whole.items()}
        assert {gap.reason for gap in Observed(world.design, rows[:end]).gaps()} == {
            "the run was interrupted"
        }
        decided.append(len(given))
    assert decided[0] == 0
    assert decided[-1] > 20
    assert not world.observed().gaps()
