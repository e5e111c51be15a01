"""Counts that a log does not bear out: a compaction's tokens, and the events in DSH's cache."""

import json

import pytest

import dshlab
from dshlab.diagnosis import overcounts
from dshlab.log.homes import session_folder
from repair_sessions import Session


def findings(path, code):
    return [found for found in dshlab.scan(path).sessions[0].findings if found.code == code]


@pytest.mark.parametrize("version", range(5))
@pytest.mark.parametrize("event_type", ["compaction/summary", "compaction/prune"])
def test_a_compaction_that_claims_too_much(tmp_path, version, event_type):
    session = Session(version).tool_turn("a")
    session.prune(next(r["seq"] for r in session.rows if r["type"] == "tool/result")).compact()
    assert not findings(session.write(tmp_path / "right.zstd"), "bad-field")
    row = next(row for row in session.rows if row["type"] == event_type)
    row["data"]["shadowedTokenCount"] = 900
    [found] = findings(session.write(tmp_path / "wrong.zstd"), "bad-field")
    assert (found.seq, found.severity, found.refused_by) == (row["seq"], "warning", [])
    assert "900 tokens" in found.message


def test_a_long_log_is_priced_only_for_a_large_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(overcounts, "_LONG_LOG_ROWS", 5)
    session = Session(4).tool_turn("a").compact()
    row = next(row for row in session.rows if row["type"] == "compaction/summary")
    row["data"]["shadowedTokenCount"] = 90_000
    assert findings(session.write(tmp_path / "large.zstd"), "bad-field")
    monkeypatch.delattr("dshlab.meter.TokenMeter")
    row["data"]["shadowedTokenCount"] = 9
    assert not findings(session.write(tmp_path / "usual.zstd"), "bad-field")


def cached(home, session, ahead, **other):
    header = session.header
    folder = session_folder(home, header.get("cwd"), header["id"])
    identity = {key: header[key] for key in ("createdAt", "cwd") if key in header}
    identity |= {"formatVersion": session.version} if session.version else {}
    rows = {"title": {"ver": 1, "seq": len(session.rows) - 1 + ahead, "val": "\ud83d"}}
    cache = home / f"storages/session_projcache/sessions/{header['id']}.json"
    cache.parent.mkdir(parents=True)
    cache.write_text(json.dumps({"record": {"identity": identity | other, "rows": rows}}))
    return session.write(folder / session.format.file_name)


@pytest.mark.parametrize("version", [0, 3, 4])
def test_a_log_that_is_shorter_than_its_cache(tmp_path, version):
    session = Session(version).tool_turn("a")
    [found] = findings(cached(tmp_path, session, 12), "lost-events")
    assert found.seq == len(session.rows)
    assert "12 events" in found.message


@pytest.mark.parametrize(
    ("ahead", "other"), [(0, {}), (-3, {}), (9, {"formatVersion": 0}), (9, {"createdAt": 77})]
)
def test_a_cache_that_is_older_or_of_another_log(tmp_path, ahead, other):
    assert not findings(cached(tmp_path, Session(4).tool_turn("a"), ahead, **other), "lost-events")


@pytest.mark.parametrize(("ahead", "is_lost"), [(3, False), (4, True)])
def test_the_closers_of_an_open_turn_are_not_lost(tmp_path, ahead, is_lost):
    session = Session(4)
    session.open_step()
    session.announce("a")
    assert bool(findings(cached(tmp_path, session, ahead), "lost-events")) == is_lost


def test_a_repair_leaves_no_cache_to_disagree_with(tmp_path):
    log = cached(tmp_path, Session(4).poisoned_turn(), 50)
    assert findings(log, "lost-events")
    assert dshlab.repair_log(log, apply=True).written
    assert not findings(log, "lost-events")
