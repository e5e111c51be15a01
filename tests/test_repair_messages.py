"""Messages that fail every turn: found, named as the cause, and mended with every word kept."""

import base64
import hashlib
import json

import pytest

import dshlab
from dshlab.diagnosis.attachments import image_file, vision_model
from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness.model import wire
from dshlab.harness.verification import Verifier
from dshlab.log.homes import session_folder
from dshlab.log.text import LogText
from handmade import text
from repair_sessions import ARGUMENTS, CRASH, Session, stored_rows

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
KEPT, GONE = f"sha256:{hashlib.sha256(PNG).hexdigest()}", f"sha256:{'ab' * 32}"
CALL = {"type": "tool-call", "id": "a", "name": "read", "arguments": ARGUMENTS}


def image(attachment_id):
    facts = {"mediaType": "image/png", "bytes": len(PNG), "width": 1, "height": 1}
    return {"type": "image", "attachment": {"attachmentId": attachment_id, **facts}}


def inside_a_call(session):
    session.announce("a", "b")
    session.call("a")
    session.user(text("first note"))
    session.call("b")
    session.result("a")
    session.user(text("second note"))
    pruned = session.result("b")
    session.close_step()
    session.title().prune(pruned)


def one_step(*reply, prompt="ask", result=None):
    def add(session):
        session.open_step()
        session.user(text(prompt))
        session.reply(*reply)
        if CALL in reply:
            session.call("a")
            session.result("a", result)
        session.close_step()

    return add


SHAPES = {
    "inside a call": inside_a_call,
    "text after a call": one_step(text("abc"), CALL, text("and then")),
    "empty result": one_step(text("abc"), CALL, result=[text("")]),
    "empty prompt": one_step(text("abc"), prompt=" "),
    "only reasoning": one_step({"type": "reasoning", "text": "abc"}),
    "id of an earlier step": lambda session: session.tool_turn("a").tool_turn("a"),
}


def rejected(version, *shapes, **header):
    session = Session(version, **header)
    for shape in shapes:
        SHAPES[shape](session)
    return session.rejected_turn().rejected_turn().rejected_turn()


def codes(log):
    return {found.code: found for found in Diagnosis(log).findings}


def mended(log, folder=None):
    repair = dshlab.repair_log(log, output=(folder or log.parent) / "mended.zstd")
    assert not repair.refused
    assert not Diagnosis(repair.written).refusals  # In any release.
    return repair.written


def words(log):
    """Of the prompts and replies, in order."""
    rows = [row for row in stored_rows(log) if row["type"] in ("user/message", "assistant/message")]
    blocks = [b for row in rows for b in row["data"].get("message", row["data"])["content"]]
    return [block["text"] for block in blocks if block.get("text", "").strip()]


@pytest.mark.parametrize("version", range(5))
@pytest.mark.parametrize("shape", SHAPES)
def test_a_rejected_shape_is_named_and_mended(tmp_path, shape, version):
    log = rejected(version, shape).write(tmp_path / "log.zstd")
    found = codes(log)
    assert f"seq {found['rejected-message'].seq}," in found["failing-turns"].message
    new = mended(log)
    assert "rejected-message" not in codes(new)
    assert [word for word in words(new) if word != "(empty message)"] == words(log)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_is_no_fault_if_the_endpoint_takes_it_or_it_is_hidden(tmp_path, shape):
    session = rejected(4, shape)
    session.whole_turn("fine")
    assert not codes(session.write(tmp_path / "taken.zstd"))
    session.open_step()
    session.fail_turn({"message": "long", "code": "CONTEXT_WINDOW_EXCEEDED", "status": 400})
    assert not codes(session.write(tmp_path / "full.zstd"))
    assert not codes(session.compact().rejected_turn().write(tmp_path / "hidden.zstd"))


def test_an_endpoint_that_replied_after_a_reused_id_does_not_mind_one(tmp_path):
    session = Session(4).tool_turn("a").tool_turn("a").tool_turn("a").rejected_turn()
    assert not codes(session.write(tmp_path / "log.zstd"))


def test_a_lost_result_does_not_hide_a_shape_of_the_same_turn(tmp_path):
    session = Session(4)
    session.open_step()
    session.reply(CALL, text("and then"))
    session.fail_turn(CRASH).rejected_turn()
    repair = dshlab.repair_log(session.write(tmp_path / "log.zstd"))
    assert {"insert-result", "reorder-reply"} <= {change.kind for change in repair.changes}


@pytest.mark.parametrize(("later_turns", "readings"), [(1, 1), (20, 2)])
def test_a_poisoned_log_is_read_again_only_if_it_failed_long_before_its_end(
    tmp_path, monkeypatch, later_turns, readings
):
    session = Session(4)
    for number in range(20):
        session.tool_turn(f"old{number}")
    session.open_step()
    session.reply(CALL, text("and then"))
    session.fail_turn(CRASH)
    for _ in range(later_turns):
        session.rejected_turn()
    log, read, blocks = session.write(tmp_path / "log.zstd"), [], LogText.blocks
    monkeypatch.setattr("dshlab.log.frames.BLOCK_BYTES", 2_000)
    monkeypatch.setattr(LogText, "blocks", lambda self: read.append(self) or blocks(self))
    assert [fault.problem for fault in Diagnosis(log).message_faults] == ["text-after-call"]
    assert len(read) == readings


def id_twice(version, **header):
    session = Session(version, **header)
    session.announce("a", "a")
    session.call("a")
    first = session.call_seqs["a"]
    session.call("a")
    pruned = session.result("a", [text("of the second")])
    session.call_seqs["a"] = first
    session.result("a", [text("of the first")])
    session.close_step()
    return session.prune(pruned)


@pytest.mark.parametrize("version", range(5))
def test_of_two_calls_with_one_id_each_keeps_the_result_that_cites_it(tmp_path, version):
    session = id_twice(version)
    rows = stored_rows(mended(session.write(tmp_path / "log.zstd")))
    first, second = (row["data"]["callId"] for row in rows if row["type"] == "tool/call")
    results = [row["data"]["message"] for row in rows if row["type"] == "tool/result"]
    assert [result["source"]["callId"] for result in results] == [second, first, second]
    assert first == "a" != second

    del next(row for row in session.rows if row["type"] == "tool/result")["sourceEventSeqs"]
    repair = dshlab.repair_log(session.write(tmp_path / "uncited.zstd"))
    assert [found.code for found in repair.refused] == ["duplicate-call-id"]


def with_images(home, version, *ids, takes_images=True, offloaded=None):
    session = Session(version, id="a", cwd="/ws")
    session.open_step()
    model = vision_model(version) if takes_images else "deepseek-v4-flash"
    config = {"provider": "deepseek-official", "model": model}
    session.add("request/header", {"header": {"config": config}, "reason": "change"})
    session.user(text("look"), *map(image, ids))
    if offloaded:
        target = {"seq": session.surface[-1], "imageIndexes": offloaded}
        session.add("image/offload", {"targets": [target]})
    session.reply(text("abc"))
    session.close_step()
    image_file(home, KEPT).parent.mkdir(parents=True)
    image_file(home, KEPT).write_bytes(PNG)
    return session.write(session_folder(home, "/ws", "a") / session.format.file_name)


@pytest.mark.parametrize("version", range(5))
def test_an_image_whose_file_is_gone_becomes_a_text_but_only_in_a_home(tmp_path, version):
    log = with_images(tmp_path / "home", version, GONE, KEPT)
    before = log.read_bytes()
    (tmp_path / "lone.zstd").write_bytes(before)
    assert (list(codes(log)), codes(tmp_path / "lone.zstd")) == (["missing-attachment"], {})
    dshlab.repair_log(log, apply=True)
    stored = json.dumps(stored_rows(log))
    assert (codes(log), GONE in stored, KEPT in stored) == ({}, False, True)


def test_an_image_that_is_never_read_may_be_gone(tmp_path):
    assert not codes(with_images(tmp_path / "a", 4, GONE, takes_images=False))
    assert not codes(with_images(tmp_path / "b", 4, KEPT, GONE, offloaded=[1]))


def test_an_offload_keeps_to_its_image(tmp_path):
    rows = stored_rows(
        mended(with_images(tmp_path / "home", 4, GONE, KEPT, offloaded=[1]), tmp_path)
    )
    [offload] = (row["data"] for row in rows if row["type"] == "image/offload")
    assert offload["targets"][0]["imageIndexes"] == [0]


@pytest.mark.harness
def test_verify_is_as_strict_as_the_endpoint_and_sends_the_images(tmp_path, monkeypatch):
    sent, check = [], wire.pairing_fault
    monkeypatch.setattr(wire, "pairing_fault", lambda body: sent.append(body) or check(body))
    sick = ["text after a call", "empty result", "only reasoning", "id of an earlier step"]
    with Verifier("0.2.1rc2") as verifier:
        for number, shape in enumerate(sick):
            log = rejected(4, shape, id=f"sick-{number}").write(tmp_path / "log.zstd")
            assert verifier.verify(log).detail == "INVALID_REQUEST", shape
        for version in (0, 3, 4):
            for session in (
                rejected(version, *SHAPES, id=f"shapes-{version}"),
                id_twice(version, id=f"twice-{version}"),
            ):
                log = session.write(tmp_path / session.header["id"] / "log.zstd")
                assert verifier.verify(mended(log)).passed
        home = tmp_path / "home"
        assert verifier.verify(mended(with_images(home, 4, GONE, KEPT), tmp_path), home).passed
    assert json.dumps(sent[-1]).count('"base64"') == 1


def test_the_plan_of_a_home_counts_the_calls_that_get_a_new_id(cli, tmp_path):
    rejected(4, "id of an earlier step").write(tmp_path / "home/a/session.v4.jsonl.zstd")
    assert "1 time: Give a new id to a call that repeats" in cli("repair", tmp_path / "home").out
