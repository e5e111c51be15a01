from random import Random

import pytest

import dshlab
from dshlab.recorder.trace import PluginTime, ProcessTrace, Wait
from dshlab.stats.length import Length
from dshlab.studies.blame import records as blame
from dshlab.studies.comparison.analysis import compare_timings
from dshlab.studies.comparison.timings import Reading, Timings
from made_up_experiments import crashed, made_up, not_launched, not_started, timed_out

STUCK, FAILED = Length(60_000, censored=True), None


def blamed(folder, ms, release="0.1.2rc1", **fields):
    """Records of `blame` with one cold turn, and another without a suspect."""
    settings = blame.Settings("s", 0, release, None, 60, 1, True, ())
    with blame.BLAME.create(folder, settings) as save:
        for without, time_ms in [((), ms), (("suspect",), 1)]:
            cold = Wait(kind="cold", ms=time_ms, prestep_ms=1, **fields)
            save(blame.BlameProcess(blame.RunVariant(without), ProcessTrace(waits=[cold])))
    return folder


def share(plugin, ms, **fields):
    return PluginTime(plugin=plugin, key=plugin, stock=False, charged_ms=ms, **fields)


def change(before_ms, after_ms, margin=0.25):
    sides = [
        Timings({"t": [Reading(Length(x) if isinstance(x, int | float) else x) for x in side]})
        for side in (before_ms, after_ms)
    ]
    return compare_timings(*sides, margin, floor_ms=5).changes[0]


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "verdict"),
    [
        ([100] * 8, [150] * 8, "regressed"),
        ([150] * 8, [100] * 8, "improved"),
        ([100] * 8, [110] * 8, "unchanged"),
        ([100], [150], "unclear"),
        ([100], [1_000], "regressed"),
        ([50, 100, 400], [80, 300, 600], "unclear"),
        ([0.1] * 8, [1] * 8, "unchanged"),
    ],
)
def test_only_a_whole_interval_past_the_margin_is_a_regression(before_ms, after_ms, verdict):
    assert change(before_ms, after_ms).verdict == verdict


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([100] * 5, [90, *[STUCK] * 4], "regressed"),
        ([100] * 5, [90, 90, STUCK, FAILED, FAILED], "regressed"),
        ([100] * 5, [FAILED] * 5, "regressed"),
        ([100] * 4 + [STUCK], [90, *[STUCK] * 4], "regressed"),
        ([100, STUCK], [90, *[STUCK] * 4], "regressed"),
        ([100] * 30, [100] * 20 + [FAILED] * 10, "regressed"),
        ([100] * 5, [900] * 4 + [STUCK], "regressed"),
        ([100] * 4 + [STUCK], [900] * 4 + [STUCK], "regressed"),
        ([100] * 8, [100] * 7 + [STUCK], "unclear"),
        ([100] * 8, [10] * 7 + [FAILED], "unclear"),
        ([100, *[STUCK] * 9], [100, *[STUCK] * 9], "unclear"),
        ([FAILED] * 3, [STUCK] * 3, "unclear"),
        ([90, *[FAILED] * 4], [100] * 5, "improved"),
    ],
)
def test_runs_that_time_out_or_fail_count_against_their_side(before, after, verdict):
    assert change(before, after).verdict == verdict


def test_a_turn_that_fails_quickly_is_no_improvement(cli, tmp_path):
    failing = blamed(tmp_path / "b", 15, outcome="error")
    run = cli("compare", blamed(tmp_path / "a", 200), failing)
    assert run.status == 1
    assert "1 failed" in run.out


@pytest.mark.parametrize(
    ("mishap", "status"),
    [(timed_out, 1), (crashed, 1), (not_started, 1), (not_launched, 0)],
)
def test_an_experiment_that_loses_four_runs_of_five(cli, tmp_path, mishap, status):
    after = made_up(tmp_path / "b", lambda row: mishap(row) if row.block else row)
    run = cli("compare", made_up(tmp_path / "a"), after, "--json")
    assert run.status == status == run.json["regressions"]


@pytest.mark.parametrize("processes", [1, 3, 8])
def test_the_interval_covers_a_planted_ratio(processes):
    rng = Random(0)

    def run(time_ms):
        return [time_ms * rng.lognormvariate(0, 0.15) for _ in range(processes)]

    changes = [change(run(100), run(200)) for _ in range(500)]
    assert sum(each.low <= 2 <= each.high for each in changes) >= 0.93 * 500


def test_a_slower_plugin_fails_ci_unless_the_margin_allows_it(cli, tmp_path):
    before, after = blamed(tmp_path / "a", 200), blamed(tmp_path / "b", 2_000, "0.1.5rc1")
    run = cli("compare", before, after, "--json")
    assert (run.status, run.err) == (1, "")
    assert [each["ratio"] for each in run.json["changes"]] == [pytest.approx(10)]
    assert run.json["conditions"] == {"release": [["0.1.2rc1"], ["0.1.5rc1"]]}
    assert cli("compare", before, after, "--margin", "2000%").status == 0
    assert cli("compare", before, after, "--margin", "25").status == 2
    assert cli("compare", after, before).status == 0


@pytest.mark.parametrize(
    ("ms", "later_ms", "words"), [(8_200, 0, "8.2 s "), (200, 8_000, "8.2 s, mostly background")]
)
def test_a_cost_after_the_prestep_is_seen_and_its_plugin_named(cli, tmp_path, ms, later_ms, words):
    before = blamed(tmp_path / "a", 200, shares=(share("steady", 150),))
    shares = share("new", 8_000, background_ms=later_ms), share("steady", 160)
    after = blamed(tmp_path / "b", ms, shares=shares)
    run = cli("compare", before, after)
    assert run.status == 1
    assert words in run.out
    assert "new, by 8 s" in run.out
    [undone] = dshlab.compare(after, before).changes
    assert (undone.verdict, undone.plugin, undone.plugin_moved) == ("improved", "new", -8_000)


@pytest.mark.parametrize(
    ("before_shares", "after"),
    [
        ((), {"ms": 9_000}),  # It may have had that share before, unseen.
        ((share("new", 5_000),), {"ms": 9_000}),
        ((share("new", 4_900),), {"ms": 9_000}),  # Nobody holds most of the change.
        ((share("old", 10),), {"ms": 9_000, "outcome": "error"}),
    ],
)
def test_no_plugin_is_named_without_evidence(tmp_path, before_shares, after):
    before = blamed(tmp_path / "a", 200, shares=before_shares)
    after = blamed(tmp_path / "b", shares=(share("new", 5_000),), **after)
    [found] = dshlab.compare(before, after).changes
    assert (found.verdict, found.plugin) == ("regressed", None)


def test_memory_is_compared_in_its_own_unit(cli, tmp_path):
    before = blamed(tmp_path / "a", 200, peak_mib=250, retained_mib=60, shares=(share("a", 9),))
    hog = share("hog", 9, grown_mib=700)
    after = blamed(tmp_path / "b", 200, peak_mib=950, retained_mib=760, shares=(hog,))
    retained, peak, _cold = dshlab.compare(before, after, floor_ms=9_000).changes
    assert (retained.name, peak.name) == ("blame: retained memory", "blame: peak memory")
    assert (peak.verdict, peak.after_ms, peak.after_mib) == ("regressed", None, pytest.approx(950))
    assert "hog, by 700 MiB" in cli("compare", before, after).out


def test_a_turn_after_a_restart_is_not_mixed_with_the_first(tmp_path):
    for side, last_ms in (("a", 100), ("b", 900)):
        times = [("cold", 5_000), ("warm", 10), ("warm", 90), ("warm", 20), ("cold", last_ms)]
        trace = ProcessTrace(waits=[Wait(kind=kind, ms=ms, prestep_ms=1) for kind, ms in times])
        settings = blame.Settings("s", 0, "0.1.2rc1", None, 60, 1, True, ())
        with blame.BLAME.create(tmp_path / side, settings) as save:
            save(blame.BlameProcess(blame.RunVariant(), trace))
    changes = dshlab.compare(tmp_path / "a", tmp_path / "b").changes
    assert {change.name: round(change.after_ms) for change in changes} == {
        "blame: cold": 5_000, "blame: warm": 20, "blame: cold 2": 900
    }  # fmt: skip


def test_small_times_are_shown_as_they_were_measured(tmp_path):
    [found] = dshlab.compare(blamed(tmp_path / "a", 2), blamed(tmp_path / "b", 3)).changes
    assert (found.before_ms, found.after_ms) == pytest.approx((2, 3))


def test_a_turn_that_no_longer_returns_is_a_regression_whatever_its_bound(cli, tmp_path):
    stuck = blamed(tmp_path / "b", 150, outcome="timeout")
    run = cli("compare", blamed(tmp_path / "a", 200), stuck)
    assert run.status == 1
    assert "over 150" in run.out
    assert cli("compare", stuck, stuck).status == 0


def test_folders_of_runs_count_as_repeats_and_another_machine_is_warned_of(cli, tmp_path):
    for repeat in "123":
        blamed(tmp_path / "a" / repeat, 200)
        file = blame.BLAME.path(blamed(tmp_path / "b" / repeat, 200))
        file.write_bytes(file.read_bytes().replace(b'"cores":', b'"cores":9'))
    run = cli("compare", "a", "b", "--json")
    assert run.json["changes"][0]["after_processes"] == 3
    assert "machines differ" in run.err
