"""A zip that a user can post: a session's twin, and what is needed to reproduce its problem."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import msgspec

from dshlab import __version__
from dshlab.display import Tabular
from dshlab.harness import RELEASES, Setup, release_for_format
from dshlab.log.errors import LabError, LogError
from dshlab.log.homes import expanded
from dshlab.log.text import LogText
from dshlab.logwriter import decode_row, header_line, rewrite
from dshlab.progress import progress
from dshlab.sharing.findings import BlameRun, blame_run
from dshlab.sharing.manifest import Manifest, readme, reproducing_command
from dshlab.sharing.plugins import SharedPlugin, bare_name, plugin_at, plugins_of_profile
from dshlab.sharing.sessions import home_of, subagents_of
from dshlab.sharing.twin import Twin

_STOCK_PROFILES = ("web", "sdk", "desktop")
_DEFLATE_LEVEL = 4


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
    manifest = _manifest(main, len(subagents), setup or Setup(), run)
    folders = {main: ""} | {one: f"subagents/{twin.alias(one.header.id)}/" for one in subagents}
    with _new_zip(path) as archive:
        for text, folder in folders.items():
            # Opened by name, an entry has a fixed date and nothing of the user's.
            with archive.open(folder + _entry_name(text), "w", force_zip64=True) as entry:
                _write_twin(text, twin, cast(BinaryIO, entry))
        if main.torn_tail:
            manifest.notes.append("The log ends in an unfinished write, which the twin leaves out.")
        if not main.header_has_own_frame():
            manifest.notes.append("The log's header shares its zstd frame. A twin has no frames.")
        facts = json.dumps(msgspec.to_builtins(manifest), indent=1, ensure_ascii=False)
        for name, content in (("bundle.json", facts), ("README.md", readme(manifest))):
            with archive.open(name, "w") as entry:
                entry.write(content.encode())
    return Bundle(
        **msgspec.structs.asdict(manifest),
        path=path,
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


def _entry_name(log: LogText) -> str:
    return log.header.format.file_name.removesuffix(".zstd")


def _write_twin(log: LogText, twin: Twin, file: BinaryIO) -> None:
    with progress("share", None, " rows") as bar:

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


def _manifest(log: LogText, subagents: int, setup: Setup, run: BlameRun | None) -> Manifest:
    profile, notes = setup.profile, []
    if profile is None and not setup.plugins:
        profiles = _likely_profiles(log.path, run)
        profile = profiles[0] if len(profiles) == 1 else None
        if len(profiles) > 1:
            notes.append("The home has several profiles, and none was named with --profile.")
    found = [
        *(plugins_of_profile(profile) if profile else ()),
        *(plugin_at(plugin.path) for plugin in setup.plugins),
        *(run.plugins if run else ()),
    ]
    plugins: dict[str, SharedPlugin] = {}
    for plugin in found:
        plugins.setdefault(plugin.name, plugin)
    named = setup.release or (run and bare_name(run.release))
    release = named or release_for_format(log.header.version).version
    suspects = (run and run.culprits) or list(plugins.values())
    return Manifest(
        dshlab=__version__,
        log=_entry_name(log),
        log_format=log.header.version,
        subagents=subagents,
        release=release,
        release_is_assumed=not named,
        profile=profile.name if profile and profile.name in _STOCK_PROFILES else None,
        plugins=list(plugins.values()),
        blame=run.result if run else None,
        command=reproducing_command(
            _entry_name(log), release if release in RELEASES else None, suspects
        ),
        notes=notes,
    )


def _likely_profiles(log: Path, run: BlameRun | None) -> list[Path]:
    """Those of the log's own home. Another home's plugins never met this session."""
    home = home_of(log)
    profiles = [path.parent for path in home.glob("profiles/*/package.json")] if home else []
    return [path for path in profiles if run and path.name == run.profile] or profiles
