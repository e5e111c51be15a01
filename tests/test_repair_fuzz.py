"""Seeded mutations of poisoned logs: only our own errors come out, and no bad log goes in."""

import copy
import os
from random import Random

import pytest

import dshlab
from repair_drafts import unwatched_drafts  # noqa: F401
from repair_faults import FAULTS, Faulty
from repair_sessions import POISONINGS, SECRET

ROUNDS = int(os.environ.get("DSHLAB_FUZZ_ROUNDS", "100"))
ODD_VALUES = [
    *(None, True, -1, 0, 3, 40, 2**53, 10**30, 1.5, "", "append", "\ud83d", "a"),
    *([], {}, [[0, 10**12]], [[5, 2]], [[[1]]], [{}], {"op": "replace"}, "tool/result", "step/end"),
]


def _places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from _places(inner)


def mutate_fields(rng, session, path):
    rows = [session.header, *(row for row in session.rows if row["type"] != "assistant/chunk")]
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(list(_places(rng.choice(rows))))
        if rng.random() < 0.3:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    session.write(path)


def mutate_order(rng, session, path):
    rows = session.rows
    for _ in range(rng.randint(1, 3)):
        first, second = rng.sample([r for r in rows if r["type"] != "assistant/chunk"], 2)
        source = copy.deepcopy(second) | {"seq": first["seq"]}
        if rng.random() < 0.6:
            rows[second["seq"]] = first | {"seq": second["seq"]}
        rows[first["seq"]] = source
    session.write(path)


def mutate_bytes(rng, session, path):
    content = bytearray(session.write(path).read_bytes())
    at = rng.randrange(len(content))
    end = rng.choice([at, at + 1, at + 50, len(content)])
    content[at:end] = rng.choice([b"", bytes(9), b"\n", rng.randbytes(1), content[at - 90 : at]])
    path.write_bytes(content)


@pytest.mark.parametrize("mutate", [mutate_fields, mutate_order, mutate_bytes])
def test_mutated_logs(cli, tmp_path, mutate):
    statuses = set()
    for seed in range(ROUNDS):
        rng = Random(seed)
        session = Faulty(rng.randrange(5), pairs=seed % 2)
        faults = [name for name, (versions, _) in FAULTS.items() if session.version in versions]
        session.add_faults(*rng.sample(faults, rng.randrange(2)))
        session = rng.choice(list(POISONINGS.values()))(session)
        log = tmp_path / f"{seed}.{rng.choice(['zstd', 'jsonl'])}"
        mutate(rng, copy.deepcopy(session), log)  # Sessions share their constants.
        upgrade = ["--release", "0.2.1rc2"] * (seed % 3 == 0)
        before = log.read_bytes()
        scanned = cli("scan", log, *["--json"] * (seed % 2))
        planned = cli("repair", log, *upgrade)
        compacted = planned if seed % 4 else cli("repair", log, "--keep-turns", "0")
        run = cli("repair", log, "--apply", *["--json"] * (seed % 2), *upgrade)
        statuses.add(run.status)
        assert planned.status == run.status, seed
        said = "".join(each.out + each.err for each in (scanned, compacted, run))
        assert SECRET not in said and "draft-" not in said, seed
        if run.status:
            assert log.read_bytes() == before, seed
        else:
            found = dshlab.scan(log).sessions[0].findings
            assert not [each for each in found if each.severity == "damage"], seed
            assert not (upgrade and [each for each in found if each.refused_by]), seed
            assert not dshlab.repair_log(log).changes, seed
    assert {0, 1} <= statuses
