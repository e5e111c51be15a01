"""The one scheduler, on runs that cost nothing."""

from threading import Barrier

import pytest

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.harness import (
    HarnessExited,
    HarnessUnavailable,
    LaunchFailed,
    LogRefused,
    StartExited,
    StartTimeout,
)


class Clock:
    now_s = 0

    def __call__(self):
        return self.now_s

    def spend(self, seconds, block=None):
        self.now_s += seconds


def failing(*errors):
    left = list(errors)

    def run():
        if left:
            raise left.pop(0)
        return "measured"

    return run


def test_each_block_runs_every_arm_once_in_an_order_drawn_from_the_seed():
    def orders(seed):
        trials = list(Scheduler("", seed=seed).blocks("abcdef", lambda arm, block: arm, 5))
        assert [trial.block for trial in trials] == sorted([*range(5)] * 6)
        return ["".join(t.result for t in trials if t.block == block) for block in range(5)]

    assert orders(0) == orders(0) != orders(1)
    assert len(set(orders(0))) == 5
    assert all(sorted(order) == list("abcdef") for order in orders(0))


def test_an_arm_may_sit_out_some_blocks():
    trials = Scheduler("").blocks("ab", str.__mul__, 3, runs_in=lambda arm, b: arm == "a" or b == 2)
    assert sorted(trial.result for trial in trials) == ["", "a", "aa", "bb"]


def test_a_failed_start_is_tried_again():
    assert Scheduler("").attempt(failing(LaunchFailed(), StartTimeout())) == "measured"


@pytest.mark.parametrize(
    ("errors", "kind"),
    [
        ([StartExited("in /home/someone")] * 3, "not-started"),
        ([LaunchFailed("in /home/someone")] * 3, "not-launched"),
        ([HarnessUnavailable("in /home/someone")], "not-installed"),
        ([LogRefused("in /home/someone")], "refused"),
        ([HarnessExited("in /home/someone")], "failed"),
    ],
)
def test_a_fault_is_missing_and_never_a_result(errors, kind):
    missing = Scheduler("").attempt(failing(*errors))
    assert missing == Failure(kind, errors[-1])
    assert "someone" not in missing.reason


def test_a_bug_is_not_taken_for_a_missing_run():
    with pytest.raises(KeyError):
        Scheduler("").attempt(failing(KeyError()))


def test_untimed_runs_overlap_are_retried_and_keep_their_order():
    meet = Barrier(2, timeout=60).wait
    runs = [meet, meet, failing(StartTimeout()), failing(LogRefused())]
    first, second, retried, refused = Scheduler("").together(runs)
    assert ({first, second}, retried, refused.kind) == ({0, 1}, "measured", "refused")


def test_a_block_that_would_pass_the_time_limit_is_not_begun():
    clock = Clock()
    scheduler = Scheduler("", time_limit_s=25, clock=clock)
    assert len(list(scheduler.blocks([4, 6], clock.spend, 5))) == 4
    assert scheduler.ran_out_of_time
    assert (scheduler.timeout_s(60), scheduler.timeout_s(2)) == (5, 2)


def test_past_the_limit_nothing_is_begun_or_tried_again():
    clock = Clock()
    scheduler = Scheduler("", time_limit_s=25, clock=clock)
    assert len(list(scheduler.blocks([30, 30], clock.spend, 5))) == 1
    assert scheduler.attempt(failing(StartTimeout())).kind == "not-started"


def test_an_early_stop_leaves_whole_blocks():
    seen = []
    scheduler = Scheduler("")
    for trial in scheduler.blocks("abc", lambda arm, block: 0, 9, stop=lambda: len(seen) >= 4):
        seen.append(trial)
    assert len(seen) == 6
    assert not scheduler.ran_out_of_time
