"""Repaired logs, judged by the real harness."""

import json

import pytest

import dshlab
from dshlab.harness import Harness, LogRefused, Setup
from dshlab.harness.adapting import adapt
from dshlab.log.rewriter import encode_row
from dshlab.repair import Aim, rewrite_log
from dshlab.repair.cures import blank_event
from dshlab.studies.poison.measuring.arms import Arms
from handmade import write_frames
from repair_faults import FAULTS, FIRST_ONLY, Faulty, second_writer, seen_by_the_model
from repair_sessions import POISONINGS, Session, stored_rows

pytestmark = [pytest.mark.harness, pytest.mark.xdist_group("repair")]

NEWEST = "0.2.1rc2"


def repaired(log, folder, log_format=4):
    output = folder / f"repaired-{len(list(folder.iterdir()))}"
    repair = rewrite_log(log, output=output, aim=Aim(log_format, marks_unfamiliar=True))
    assert not repair.refused
    return repair.written


@pytest.fixture(scope="module")
def newest():
    """One process for all these tests. It caches by id, so each log needs an id of its own."""
    with Harness(Setup(release=NEWEST, stock_node=True)) as dsh:
        yield dsh


def outcome(dsh, log):
    dsh.model.requests.clear()
    dsh.resume(log)
    turn = dsh.turn()
    dsh.unload()
    return turn.outcome


def outcomes(dsh, logs):
    return {name: outcome(dsh, log) for name, log in logs.items()}


def with_every_fault(version, session_id):
    faults = [name for name, (versions, _) in FAULTS.items() if version in versions]
    faults.sort(key=lambda name: name not in FIRST_ONLY)
    return Faulty(version, id=session_id).add_faults(*faults)


def words_sent(request):
    """The texts and the calls' arguments that the model was sent, in order."""
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    inner = [each for block in blocks for each in block.get("content", [block])]
    return [block.get("text") or json.dumps(block["input"]) for block in inner]


# The newest release has the strictest validators, and a v0 log passes through all of them.
def test_each_shape_of_poison_runs_in_the_newest_release(newest, tmp_path):
    logs = {
        (shape, version): repaired(
            poison(Session(version, id=f"s{number}-{version}")).write(tmp_path / "log"), tmp_path
        )
        for number, (shape, poison) in enumerate(POISONINGS.items())
        for version in (0, 4)
    }
    assert outcomes(newest, logs) == dict.fromkeys(logs, "completed")


@pytest.mark.parametrize("version", range(5))
def test_after_every_cure_the_model_is_sent_what_it_saw(newest, tmp_path, version):
    session = with_every_fault(version, f"every-fault-{version}")
    log = session.write(tmp_path / "log.zstd")
    with pytest.raises(LogRefused):
        newest.resume(log)
    assert outcome(newest, repaired(log, tmp_path)) == "completed"
    sent = words_sent(newest.model.requests[0])
    seen = [word for _, words in seen_by_the_model(session.rows) for word in words]
    assert sent[: len(seen)] == seen
    assert len(seen) > 30


@pytest.mark.parametrize(("release", "log_format"), [("0.1.2rc1", 0), ("0.1.5rc1", 3)])
def test_every_cure_suits_the_older_releases_too(tmp_path, release, log_format):
    with Harness(Setup(release=release)) as dsh:
        for target in (log_format, 4):
            log = with_every_fault(0, f"for-v{target}").write(tmp_path / "log.zstd")
            assert outcome(dsh, repaired(log, tmp_path, target)) == "completed"


def test_a_log_that_the_harness_itself_poisons_runs_again(tmp_path):
    observed = Arms("0.1.2rc1", tmp_path).by_name()["fix-repair"]()
    after_the_crash, *_, repaired_log = observed
    assert after_the_crash.dangling == 2
    assert (repaired_log.outcome, repaired_log.dangling) == ("completed", 0)


def test_the_field_cases_and_recorded_logs_run_in_the_newest_release(newest, shared, tmp_path):
    cases = sorted(shared.glob("field-cases/*/*.zstd"))
    incurable = ("rejected", "failing", "at-one-seq")
    cases = [log for log in cases if not log.parent.name.endswith(incurable)]
    scenarios = ["0.1.0rc7/poisoned", "0.1.2rc1/poisoned-then-compact", "0.1.5rc1/poisoned"]
    cases += [shared / "recorded-logs" / scenario for scenario in scenarios]
    logs = {str(case): repaired(case, tmp_path) for case in cases}
    assert len(logs) >= 15
    for number, log in enumerate([*logs.values()][:-3]):  # These come with one id.
        header, *rows = stored_rows(log)
        write_frames(log, map(encode_row, [header | {"id": f"case-{number}"}, *rows]))
    assert outcomes(newest, logs) == dict.fromkeys(logs, "completed")


def test_every_field_log_runs_in_the_newest_release_even_after_losing_a_result(
    newest, shared, tmp_path
):
    logs = {str(log): log for log in dshlab.find_logs(shared / "field-logs")}
    [field_log] = (shared / "field-logs").rglob("id-4d2d0d2c3b9548d3/*.zstd")
    rows = stored_rows(field_log)
    blank_event([row for row in rows if row["type"] == "tool/result"][5])
    rows[0]["id"] = "lost"
    logs["lost"] = write_frames(tmp_path / "log.zstd", map(encode_row, rows))
    logs = {name: repaired(log, tmp_path) for name, log in logs.items()}
    assert len(logs) == 18
    assert outcomes(newest, logs) == dict.fromkeys(logs, "completed")


def test_verify_runs_a_turn_before_applying(cli, tmp_path):
    home = tmp_path / "home"
    for name in ("a", "b"):
        session = Faulty(id=name).add_faults("plugin event").poisoned_turn()
        log = session.write(home / "sessions/--ws--" / name / "session.jsonl.zstd")
    run = cli("repair", log, "--apply", "--verify", "--json")
    check = run.json["verification"]
    assert (run.status, check["release"], check["passed"]) == (0, "0.1.2rc1", True)
    run = cli("repair", home, "--apply", "--verify", "--release", NEWEST, "--json")
    checks = [
        (each["verification"]["release"], bool(each["backup"])) for each in run.json["sessions"]
    ]
    assert (run.status, checks) == (0, [(NEWEST, True)] * 2)


def test_both_sessions_of_a_split_run_and_an_adapted_copy_gets_the_same_cures(newest, tmp_path):
    session = Faulty().add_faults("old descriptor", "empty call id", "rewind marker")
    at = len(session.rows)
    session.strays.append((at, second_writer(session, at, Faulty.whole_turn)))
    log = session.tool_turn("a").write(tmp_path / "log.zstd")
    repair = dshlab.repair_log(log, output=tmp_path / "new.zstd", release=NEWEST, split=True)
    logs = {branch.session_id: branch.written for branch in repair.branches}
    assert outcomes(newest, logs) == {"handmade": "completed", "handmade-branch-2": "completed"}
    assert stored_rows(adapt(log, tmp_path / "copy", NEWEST).path) == stored_rows(repair.written)


def test_an_idle_harness_that_takes_no_lock_stops_the_repair(tmp_path):
    with Harness(Setup(release="0.1.2rc1")) as dsh:
        dsh.resume(Session().poisoned_turn().write(tmp_path / "log.zstd"))
        log = dsh.log_path()
        before = log.read_bytes()
        with pytest.raises(dshlab.LabError, match="DSH is running"):
            dshlab.repair_log(log, apply=True)
        assert log.read_bytes() == before


def test_a_log_gets_the_same_verdict_alone_and_in_its_home(cli, tmp_path):
    session = Session(4, id="a", cwd="/ws").poisoned_turn()
    session.add("some/plugin")
    log = session.write(tmp_path / "home/sessions/--ws--/a/session.v4.jsonl.zstd")
    alone = cli("repair", log, "--verify", "--json").json["verification"]
    batch = cli("repair", tmp_path / "home", "--verify")
    assert (alone["passed"], batch.status) == (True, 0)
    assert all("'some/plugin'" in str(said) for said in (alone, batch.out))
