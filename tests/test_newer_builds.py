"""DSH as a later release might be. benchmarks/newer_builds.py takes each interface away."""

import pytest

from changed_dsh import KNOWN, changed_dsh
from dshlab.harness import Setup, build_of
from dshlab.harness.home.config_files import parse_as_harness
from newer_builds import CASES, run_blame, run_record, run_verify
from planted import before_step, plant

pytestmark = [pytest.mark.harness, pytest.mark.posix]
SLOW = "let once; " + before_step("await (once ??= sleep(3000)); return next()")


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    return changed_dsh(tmp_path_factory.mktemp("newer"), KNOWN)


@pytest.mark.xdist_group("newer")
@pytest.mark.parametrize("run", [run_blame, run_record])
def test_with_the_known_changes_a_culprit_is_named(newer, tmp_path, run):
    answer = run(tmp_path, newer, plant(tmp_path, "culprit", SLOW))
    assert (answer.verdict, answer.culprit) == ("slow", "culprit")
    assert "could not measure" not in str(answer)


@pytest.mark.xdist_group("newer")
def test_a_patch_is_read_by_the_parser_that_the_build_offers(newer, tmp_path):
    (file := tmp_path / "cordis.patch.yml").write_text("[0b101, !!js a.b]", encoding="utf-8")
    parsed = parse_as_harness([file], build_of(Setup(dsh=newer)))[file]
    assert parsed.value == ["0b101", {"__jsExpr": "a.b"}]  # The older parser reads a number.


def test_without_an_instrument_blame_says_so_and_a_log_is_still_verified(tmp_path):
    dsh, innocent = changed_dsh(tmp_path, CASES["events._hooks"]), plant(tmp_path, "innocent", "")
    answer = run_blame(tmp_path, dsh, innocent)
    assert (answer.verdict, answer.culprit) == ("inconclusive", None)
    assert "could not measure this on your DSH: listeners." in answer.summary
    assert run_verify(tmp_path, dsh, innocent).verdict == "completed"
