"""Whether `dshlab scan` and the real releases refuse the same logs.

Each mutant is a healthy log with one edit. Every release that can read its format opens it, and
the answer is compared with the session's `refused_by`. LOGS adds real logs to mutate.

    python benchmarks/scan_agreement.py [LOGS] [--mutants N] [--seed N] [--formats 0 3 4]

A run of every format rewrites the table in docs/scan.md.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import dshlab
from dshlab.cli.output import print_table, say
from dshlab.diagnosis.rules import RELEASES, readers_of
from dshlab.harness.verification import Verifier
from dshlab.log.formats import FORMATS
from dshlab.log.text import LogText
from dshlab.scratch import scratch_folder
from dshlab.synth.recipe import WRITTEN_FORMATS
from manual import put_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from mutants import mutant, varied_session

_LARGEST_SEQ = 2_000  # Of a real log to mutate.


class Answer(NamedTuple):
    release: str
    edit: str
    is_refused: bool
    is_called_refused: bool
    reason: str | None  # The harness's, or else scan's.


def healthy_logs(version: int, folder: Path, real_logs: Path | None) -> list[list[dict]]:
    """Half are made to hold rare events. The others are generated, or real."""
    paths = []
    if version in WRITTEN_FORMATS:
        recipe = dshlab.Recipe(300 if version == 0 else 80, version, restarts=1, compactions=1)
        paths.append(dshlab.generate(recipe, folder / "generated").path)
    for session in dshlab.scan(real_logs).sessions if real_logs else ():
        if session.format == version and session.is_healthy and session.events < _LARGEST_SEQ:
            paths.append(session.path)
    others = [[json.loads(text.header_line), *text.objects()] for text in map(LogText, paths)]
    made = [varied_session(version), varied_session(version, forked=True)]
    return others + made * max(1, len(others) // 2)


def answers(
    version: int, amount: int, seed: int, real_logs: Path | None = None
) -> Iterator[Answer]:
    rng = Random(f"{seed} {version}")
    with scratch_folder() as folder:
        originals = healthy_logs(version, folder, real_logs)
        mutants = [mutant(rng.choice(originals), rng, f"m{n}") for n in range(amount)]
        logs = [each.write(folder / f"{n}.zstd") for n, each in enumerate(mutants)]
        # A log whose header the lab cannot read is reported as damaged, and cannot be placed.
        cases = [
            (each.edit, session)
            for each, session in zip(mutants, dshlab.scan(logs).sessions, strict=True)
            if session.format is not None
        ]
        for release in readers_of(version):
            verifier = Verifier(release, runs_turn=False)
            checks = verifier.verify_all([Path(session.path) for _, session in cases])
            for (edit, session), check in zip(cases, checks, strict=True):
                if check.outcome not in ("opened", "refused"):
                    raise RuntimeError(f"{release} gave no answer on {edit}: {check.detail}")
                own = next((f.message for f in session.findings if release in f.refused_by), None)
                is_called = release in session.refused_by
                yield Answer(release, edit, not check.passed, is_called, check.detail or own)


def tally(version: int, release: str, of_release: Sequence[Answer]) -> dict[str, object]:
    refused = [answer for answer in of_release if answer.is_refused]
    found = sum(answer.is_called_refused for answer in refused)
    return {
        "format": f"v{version}",
        "release": release,
        "mutants": len(of_release),
        "refused": len(refused),
        "found": found,
        "share": f"{found / max(1, len(refused)):.2%}",
        "accepted": len(of_release) - len(refused),
        "called refused": sum(a.is_called_refused and not a.is_refused for a in of_release),
    }


def manual_lines(rows: Sequence[dict], seed: int) -> Iterator[str]:
    yield f"Measured here, with seed {seed}.\n"
    yield "| Release | Logs refused | Found | Logs accepted | Called refused |"
    yield "|---|--:|--:|--:|--:|"
    for release in RELEASES:
        own = [row for row in rows if row["release"] == release]
        keys = ("refused", "found", "accepted", "called refused")
        sums = (f"{sum(row[key] for row in own):,}" for key in keys)
        yield f"| {' | '.join([release, *sums])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("logs", nargs="?", type=Path, help="a folder of small, real logs")
    parser.add_argument("--mutants", type=int, default=2_100, help="of each format")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--formats", type=int, nargs="+", default=list(FORMATS))
    args = parser.parse_args()
    rows = []
    for version in args.formats:
        given = list(answers(version, args.mutants, args.seed, args.logs))
        for answer in given:
            if answer.is_refused != answer.is_called_refused:
                error = "missed" if answer.is_refused else "wrongly called refused"
                say(f"v{version}, {answer.release}, {error}: {answer.edit}: {answer.reason}")
        for release in readers_of(version):
            rows.append(tally(version, release, [a for a in given if a.release == release]))
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    if set(args.formats) == set(FORMATS):
        put_table("scan.md", "agreement", manual_lines(rows, args.seed))


if __name__ == "__main__":
    main()
