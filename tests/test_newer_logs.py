"""What a newer DSH adds to the newest format is no damage, and a plain repair leaves it alone."""

import copy

import pytest

import dshlab
from dshlab.diagnosis.examination import Diagnosis
from dshlab.log.rewriter import encode_row
from dshlab.repair import Aim, rewrite_log
from handmade import text, write_frames
from mutants import varied_session
from repair_drafts import unwatched_drafts  # noqa: F401
from repair_sessions import Session, stored_rows

CHOICES = ("kind", "type", "role", "mode", "reason", "target", "op", "surfaceOp", "form", "status")


def records(value, path=()):
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            if key != "arguments":  # Those are the tool's own, and are only compared.
                yield from records(value[key], (*path, key))


def novelties(rows):
    """Each record gains a field, and each choice in it a new value, once for each type of event."""
    seen = set()
    for path, record in records(rows):
        choices = [key for key in CHOICES if isinstance(record.get(key), str)]
        for key in ("novel", *choices):
            place = rows[path[0]]["type"], path[1:], key, record.get(key)
            if place not in seen and (len(path), key) != (1, "type"):
                seen.add(place)
                changed = list(rows)
                target = changed[path[0]] = copy.deepcopy(rows[path[0]])
                for step in path[1:]:
                    target = target[step]
                target[key] = "novel"
                yield place, changed


def test_no_new_field_or_value_is_damage_or_is_repaired(tmp_path):
    wrong, unknown = [], 0
    for place, rows in novelties(varied_session(4)):
        log = write_frames(tmp_path / "log.jsonl", map(encode_row, rows))
        repair = rewrite_log(log)
        unknown += any(found.code == "unknown-field" for found in repair.left)
        if repair.changes or repair.refused:
            wrong.append((place, [each.problem for each in Diagnosis(log).refusals]))
    assert not wrong, "\n".join(map(str, wrong))
    assert unknown > 50


def test_a_side_conversation_keeps_its_field_unless_a_release_refuses_it(cli, tmp_path):
    session = Session(4, origin="side")
    log = session.write(tmp_path / "log.zstd")
    [found] = dshlab.scan(log).sessions[0].findings
    assert (found.code, found.severity, found.next_command) == ("unknown-field", "note", None)
    assert cli("scan", log).status == 0
    for aim in (Aim(), Aim(None, True), Aim(4), Aim(4, True, may_be_newer=True)):
        assert rewrite_log(log, aim=aim).changes == []
    [change] = dshlab.repair_log(log, release="0.2.1rc2").changes
    assert (change.kind, change.sets_aside) == ("drop-field", True)

    session.rows[-1]["novel"] = 1
    dshlab.repair_log(session.poisoned_turn().write(log), apply=True)
    assert stored_rows(log)[:9] == [session.header, *session.rows[:8]]
    assert {found.code for found in Diagnosis(log).findings} == {"unknown-field"}


def test_a_compaction_may_hide_a_new_kind_of_message(tmp_path):
    session = Session(4)
    session.add("peer/message", {"content": [text("hi")]}, surfaceOp="append")
    repair = rewrite_log(session.whole_turn().compact().write(tmp_path / "log.zstd"))
    assert (repair.changes, repair.refused) == ([], [])


@pytest.mark.parametrize(("version", "role"), [(3, "novel"), (4, "assistant"), (4, ""), (4, 7)])
def test_a_value_that_no_newer_dsh_explains_is_still_damage(tmp_path, version, role):
    session = Session(version)
    session.rows[3]["data"]["role"] = role
    [found] = Diagnosis(session.write(tmp_path / "log.zstd")).findings
    assert (found.code, found.severity) == ("bad-field", "damage")


def fork_that_names_no_parent(is_inherited=True):
    session = Session(4, isSeeded=True)
    delivery = {"sessionId": "parent", "throughSeq": 1, "sessionFormatVersion": 4}
    rows = [("session-log-deepseek/delivery-accepted", delivery)]
    rows.insert(is_inherited, ("session/end-seed", {"inherited": True}))
    for row in rows:
        session.add(*row)
    return session


def child_listed_again(version=3):
    session = Session(4)
    child = {"version": 1, "childId": "c", "childCreatedAt": 1, "mode": "one-shot"}
    session.add("subagent/catalog", child)
    session.add("subagent/catalog", child | {"version": version})
    return session


def retry_and_team_mode():
    session = Session(4)
    session.add("team/mode", {"enabled": True})
    session.add("agent/retry", {"turn": 1})
    session.open_step()
    session.user()
    session.reply(text("again"))
    return session


@pytest.mark.parametrize(
    "made", [fork_that_names_no_parent, child_listed_again, retry_and_team_mode]
)
def test_what_upstream_has_announced_is_a_note_and_survives_the_repair_of_a_home(tmp_path, made):
    log = made().write(tmp_path / "session.v4.jsonl.zstd")
    assert {found.severity for found in Diagnosis(log).findings} == {"note"}
    before = log.read_bytes()
    assert not dshlab.repair_logs(tmp_path, release="0.2.1rc2", apply=True).failed
    assert log.read_bytes() == before


def test_the_same_faults_without_that_excuse_are_still_damage(tmp_path):
    for session in (fork_that_names_no_parent(is_inherited=False), child_listed_again(version=1)):
        [found] = Diagnosis(session.write(tmp_path / "log.zstd")).findings
        assert found.severity == "damage"
