from speed_inputs import INPUTS
from speed_jobs import JOBS
from speed_rows import Timings, headline_rows


def test_headlines_follow_the_timings_and_claim_nothing_that_failed():
    def table(reading_ms, **changed):
        return {
            label: {
                name: Timings([10 if name == "decompression" else reading_ms], [100], 50)
                for name in given.jobs
            }
            | ({"peer: any": Timings([], [300])} if given.with_peers else {})
            | changed
            for label, given in INPUTS.items()
        }

    fast, slow = ("\n".join(headline_rows(table(ms))) for ms in (13, 16))
    assert "not measured" not in fast
    assert "| 1.3, 1.3 x floor | at most 1.5 | yes |" in fast
    assert "| 3 x | at least 2 | yes |" in fast
    assert "| 1.6, 1.6 x floor | at most 1.5 | **no** |" in slow
    assert "| 1.6 x floor | at most 2 | yes |" in slow
    broken = "\n".join(headline_rows(table(13, scan=Timings([1], [1], failed=True))))
    assert "x floor | at most 2 |" not in broken


def test_every_job_has_an_input():
    timed = {name.removesuffix(", one core") for given in INPUTS.values() for name in given.jobs}
    assert timed == set(JOBS)
