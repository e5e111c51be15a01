"""Repair logs with one random edit each for the newest release, and ask that release.

Counts the repairs after which a turn does not complete, or the model sees other messages.
Writes the table of docs/repair.md.
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from dshlab import LabError, repair_log
from dshlab.diagnosis.rules import NEWEST_RELEASE
from dshlab.harness.verification import Verifier
from manual import put_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mutants import mutant, varied_session
from repair_faults import seen_by_the_model
from repair_sessions import stored_rows

COMPLETED = "Repaired, and completed a turn with its messages kept"
REFUSED = "Refused, or had no readable header"


def keeps_the_messages(before: list[dict], repaired: Path) -> bool:
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # Then nothing was seen.
        after = iter(seen_by_the_model(stored_rows(repaired)[1:]))
        return all(message in after for message in seen_by_the_model(before))
    return True


def main(folder: Path, count: int, seed: int) -> None:
    rng, outcomes, edits = Random(seed), Counter[str](), {}
    sessions = [varied_session(v, forked=forked) for v in range(5) for forked in (False, True)]
    for number in range(count):
        changed = mutant(rng.choice(sessions), rng, f"mutant-{number}")
        edit = f"v{changed.rows[0].get('version')} {changed.edit}"
        try:
            log = changed.write(folder / "log.zstd")
            repair = repair_log(log, output=folder / f"{number}.zstd", release=NEWEST_RELEASE)
        except LabError:
            outcomes[REFUSED] += 1
            continue
        if repair.refused:
            outcomes[REFUSED] += 1
        elif not repair.changes:
            outcomes["Needed nothing"] += 1
        elif keeps_the_messages(changed.rows[1:], repair.written):
            edits[repair.written] = edit
        else:
            outcomes["Repaired, but a message changed"] += 1
            print("a message changed:", edit)
    checks = Verifier(NEWEST_RELEASE).verify_all(list(edits))
    for edit, check in zip(edits.values(), checks, strict=True):
        outcomes[COMPLETED if check.passed else f"Repaired, but the turn: {check.outcome}"] += 1
        if not check.passed:
            print(f"{check.outcome}: {edit}: {check.detail}")
    lines = [
        f"| Built logs with one random edit each, in release {NEWEST_RELEASE} | Logs |",
        "|---|---|",
        *(f"| {outcome} | {times:,} |" for outcome, times in outcomes.most_common()),
        "",
        f"From `python benchmarks/repair_mutants.py --count {count} --seed {seed}`.",
    ]
    print(*lines, sep="\n")
    put_table("repair.md", "mutants", lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
