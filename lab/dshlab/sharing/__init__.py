"""A zip that a user can post: a session's twin, and what is needed to reproduce its problem."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import msgspec

from dshlab.display import Tabular
from dshlab.harness import Setup
from dshlab.log.errors import LabError, LogError
from dshlab.log.homes import expanded
from dshlab.log.rewriter import decode_row, header_line, rewrite
from dshlab.log.text import LogText
from dshlab.progress import progress
from dshlab.sharing.findings import blame_run
from dshlab.sharing.manifest import Manifest, entry_name, manifest_of, readme
from dshlab.sharing.sessions import subagents_of
from dshlab.sharing.twin import Twin

_DEFLATE_LEVEL = 1  # Any more, and a huge twin could expand further than the reader allows.


class Bundle(Tabular, Manifest, kw_only=True):
    """What the zip's bundle.json holds, and three facts that stay on this machine."""

    path: Path
    size_bytes: int
    blame_folder: Path | None


def share(
    log: Path | str,
    output: Path | str,
    *,
    setup: Setup | None = None,
    blame: Path | str | None = None,
) -> Bundle:
    """Write a new zip with a twin of `log` and of its subagents. Nothing is run.

    `setup` names the release and the plugins to list. `blame` is the folder of a blame result; by
    default, this session's newest under results/runs.
    """
    main, path = LogText(log), expanded(output)
    run = blame_run(main.header.id, None if blame is None else expanded(blame))
    subagents, twin = subagents_of(main), Twin()
    manifest = manifest_of(main, len(subagents), setup or Setup(), run)
    subagents.sort(key=lambda one: twin.alias(one.header.id))  # Not in the order of their ids.
    folders = {main: ""} | {one: f"subagents/{twin.alias(one.header.id)}/" for one in subagents}
    with _new_zip(path) as archive:
        for text, folder in folders.items():
            # Opened by name, an entry has a fixed date and nothing of the user's.
            with archive.open(folder + entry_name(text), "w", force_zip64=True) as entry:
                _write_twin(text, twin, cast(BinaryIO, entry))
        if main.torn_tail:
            manifest.notes.append("The log ends in an unfinished write, which the copy leaves out.")
        if not main.header_has_own_frame():
            manifest.notes.append("The log's header shares its zstd frame. The copy has no frames.")
        facts = json.dumps(msgspec.to_builtins(manifest), indent=1, ensure_ascii=False)
        for name, content in (("bundle.json", facts), ("README.md", readme(manifest))):
            with archive.open(name, "w") as entry:
                entry.write(content.encode())
    return Bundle(
        **msgspec.structs.asdict(manifest),
        path=path.absolute(),
        size_bytes=path.stat().st_size,
        blame_folder=run.folder if run else None,
    )


@contextmanager
def _new_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        raise LabError(f"{path} exists, and is never overwritten. Choose another name.") from None
    try:
        with file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, _DEFLATE_LEVEL) as new:
            yield new
    except BaseException:
        path.unlink()
        raise


def _write_twin(log: LogText, twin: Twin, file: BinaryIO) -> None:
    with progress("share", None, "row") as bar:

        def counted(lines: Iterator[bytes]) -> Iterator[bytes]:
            for number, line in enumerate(lines, 1):
                if not number % 1000:
                    bar.update(1000)
                yield line

        try:
            header = twin.header(decode_row(header_line(log)))
            rewrite(
                log, file, lambda rows: twin.rows(counted(rows)), header=header, compressed=False
            )
        except RecursionError:
            raise LogError(log.path, "a row is nested deeper than the limit") from None
