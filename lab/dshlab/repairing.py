"""Joins `repair`, which knows nothing of the harness, to the harness's check of its work."""

from functools import partial
from pathlib import Path

from dshlab.repair import Repair, rewrite_log


def repair_log(
    log: Path | str,
    *,
    output: Path | str | None = None,
    apply: bool = False,
    verify: bool = False,
    release: str | None = None,
    mark_ignorable: bool = False,
) -> Repair:
    """Plan a repair; write it to the new file `output`; or `apply` it, keeping a backup.

    With `verify`, the mended log must first complete a turn in the real harness (`release`, by
    default the one that fits its format). Nothing is written if the result has `failed`.
    """
    verifier = None
    if verify:
        from dshlab.harness.verification import verify_log  # Slow to import.

        verifier = partial(verify_log, release=release)
    return rewrite_log(
        log, output=output, apply=apply, verify=verifier, mark_ignorable=mark_ignorable
    )
