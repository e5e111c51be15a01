"""However two writers' rows are mixed, each branch keeps its own messages or repair refuses."""

import copy
from random import Random

import pytest

import dshlab
from dshlab.log.rewriter import encode_row
from handmade import text, write_frames
from repair_drafts import unwatched_drafts  # noqa: F401
from repair_sessions import Session, stored_rows


def ask(session, words):
    prompt = session.message("user", [text(words)], {"kind": "user"}) | {"id": words}
    queue = {"target": "next-turn", "start": 0}
    session.add("agent/inbox/spliced", queue | {"inserted": [prompt]})
    session.start_turn()
    session.add("agent/inbox/spliced", queue | {"removedCount": 1, "inserted": []})
    session.add("step/start", session.step)
    session.add("user/message", prompt, surfaceOp="append")


def work(session, name, rng):
    if rng.random() < 0.3:
        session.add("session/end-seed")
    for turn in range(rng.randint(1, 3)):
        words = f"{name}{turn}"
        ask(session, words)
        if rng.random() < 0.3:
            session.request_header()
        if rng.random() < 0.4:
            session.reply({"type": "tool-call", "id": words, "name": "read", "arguments": "{}"})
            call = {"callId": words, "name": "read", "arguments": "{}"}
            session.call_seqs[words] = session.add("tool/call", session.step | call)
            session.result(words, [text(words)])
        else:
            session.reply(text(words))
        session.close_step()
        if rng.random() < 0.2:
            session.title()


def messages(rows):
    return [row for row in rows if "surfaceOp" in row]


def mixed(path, shared, rows):
    return write_frames(path, [b"".join(shared.lines()), *map(encode_row, rows)])


def split_outcome(folder, seed):
    """Each writer may be killed at any row, and writes in bursts of any length."""
    rng = Random(seed)
    shared = Session(rng.choice([0, 3, 4]))
    own = []
    for name in "AB":
        writer = copy.deepcopy(shared)
        writer.time += 10**6 * len(own)
        work(writer, name, rng)
        rows = writer.rows[len(shared.rows) :]
        own.append(rows[: rng.randint(1, len(rows))] if rng.random() < 0.5 else rows)
    rows, left, burst = [], [list(each) for each in own], rng.choice([2, 8, 40])
    while any(left):
        turn, count = rng.choice(left), rng.randint(1, burst)
        rows += turn[:count]
        del turn[:count]
    log = mixed(folder / f"{seed}.jsonl", shared, rows)
    repair = dshlab.repair_log(log, split=True, output=folder / f"{seed}-new.jsonl")
    if repair.refused:
        return "refused"
    written = [branch.written for branch in repair.branches] or [repair.written]
    found = [messages(stored_rows(path)[1 + len(shared.rows) :]) for path in written]
    expected = list(map(messages, own))
    is_right = sorted(filter(None, found), key=str) == sorted(filter(None, expected), key=str)
    return "split" if is_right else "wrong"


def test_any_interleaving_is_split_rightly_or_refused(tmp_path):
    outcomes = [split_outcome(tmp_path, seed) for seed in range(100)]
    assert "wrong" not in outcomes
    assert outcomes.count("split") > 40


@pytest.mark.parametrize("version", [0, 4])
def test_an_answer_that_fits_both_prompts_is_given_to_neither(tmp_path, version):
    shared = Session(version)
    start, one, killed = len(shared.rows), copy.deepcopy(shared), copy.deepcopy(shared)
    ask(one, "A")
    ask(killed, "B")
    asked = len(one.rows)
    one.reply(text("to A"))
    one.close_step()
    rows = [*one.rows[start:asked], *killed.rows[start:], *one.rows[asked:]]
    [found] = dshlab.repair_log(mixed(tmp_path / "log.jsonl", shared, rows), split=True).refused
    assert f"{asked} could belong to either" in found.message
