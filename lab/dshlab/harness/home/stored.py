"""What plugins read in the user's home: their stored data, and the other sessions."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dshlab.harness.builds.build import Build
from dshlab.harness.home.mirror import Copy, Item
from dshlab.harness.home.placing import Placed, write_moved
from dshlab.harness.home.profile import SETTINGS, private_folders
from dshlab.harness.home.scrubbing import Scrubber
from dshlab.harness.home.settings_files import notes_on_secrets, scrubbed_file, settings_kind
from dshlab.harness.home.trees import TooLarge, Tree
from dshlab.log.errors import LogError
from dshlab.log.homes import current_log_name, session_folder
from dshlab.log.long_paths import extended
from dshlab.log.text import LogText
from dshlab.text import count

DATA_LIMIT_MIB = 4096
SESSIONS_LIMIT_MIB = 1024

_NOT_DATA = re.compile(r"profiles|sessions|logs|node_modules|\.anonymous-user-id")
_OLD_SETTINGS = re.compile(r".*\.ya?ml[.~_ -].*")
_NAMED_AS_SETTINGS = re.compile(r"(config|settings|mcp)[^/]*$", re.IGNORECASE)
_LOCK = re.compile(r"\.(lock|pid)$")  # They would make the copy wait for the user's running DSH.


@dataclass(frozen=True, slots=True)
class Planned:
    files: dict[str, Item] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # Sentences for the user.
    too_large: tuple[str, ...] = ()  # By path within the private folder, as `files` are.
    unreadable: tuple[str, ...] = ()


def plan_data(home: Path, profile: Path, boot_folder: str) -> Planned:
    """Each folder is copied whole or not at all, since half a store is a damaged one."""
    trees, too_large = [], []
    limit_bytes = min(DATA_LIMIT_MIB * 2**20, shutil.disk_usage(tempfile.gettempdir()).free // 2)
    names = {p.name for p in home.iterdir() if not _NOT_DATA.fullmatch(p.name)} - {*SETTINGS}
    secrets = [*filter(_OLD_SETTINGS.fullmatch, names)]
    for name in names - {*secrets}:
        # Planned from the home, so that the rules for secret files apply to its own entries.
        def leaves_out(inner: str, name: str = name) -> bool:
            return inner.split("/")[1] != name or bool(_LOCK.search(inner))

        try:
            trees.append((name, Tree(home, "dsh", limit_bytes, leaves_out).planned()))
        except TooLarge:
            too_large.append(name)
    files: dict[str, Item] = {}
    room_bytes, unreadable = limit_bytes, []
    for name, tree in sorted(trees, key=lambda named: named[1].size_bytes):
        room_bytes -= tree.size_bytes
        if room_bytes < 0:
            too_large.append(name)
        else:
            files |= tree.items
            secrets += tree.secrets
            unreadable += tree.unreadable
    swaps = private_folders(profile, boot_folder)
    swaps.pop(Path.home())  # Data names projects there, and plugins compare those with a log's.
    replaced = {}
    for name, item in list(files.items()):
        if isinstance(item, Copy) and (kind := settings_kind(name, item.source)):
            is_data = kind.startswith("json") and not _NAMED_AS_SETTINGS.search(name)
            scrubber = Scrubber(swaps, is_data=is_data)
            try:
                files[name], replaced[name] = scrubbed_file(item, kind, scrubber), scrubber.replaced
            except OSError:
                del files[name]
                unreadable.append(name)
    too_large.sort()
    note = f"Stored data past {limit_bytes >> 20:,} MiB was not copied: {', '.join(too_large)}."
    notes = (*[note] * bool(too_large), *notes_on_secrets(secrets, replaced))
    return Planned(files, notes, tuple(f"dsh/{name}" for name in too_large), tuple(unreadable))


@dataclass(frozen=True, slots=True)
class StoredSession:
    log: Path
    id: str
    cwd: str | None
    log_format: int
    compressed: bool
    size_bytes: int


@dataclass(frozen=True, slots=True)
class _MovedLog:
    """A session of the same project, which must be found beside the one under test."""

    source: Path

    def write(self, target: Path, root: Path) -> None:
        with suppress(LogError):
            write_moved(LogText(self.source), target, root / "workspace")


def list_sessions(home: Path) -> list[StoredSession | None]:
    """Newest first. None stands for one whose header cannot be read."""
    found: list[tuple[float, StoredSession | None]] = []
    for folder in extended(home).glob("sessions/*/*/"):
        try:
            if name := current_log_name(path.name for path in folder.iterdir()):
                text = LogText(folder / name)
                header = text.header
                session = StoredSession(
                    text.path,
                    header.id,
                    header.cwd,
                    header.version,
                    text.compressed,
                    text.file_bytes,
                )
                found.append((text.path.stat().st_mtime, session))
        except (OSError, LogError):
            found.append((0, None))
    return [session for _, session in sorted(found, key=lambda dated: -dated[0])]


def plan_sessions(
    sessions: list[StoredSession | None], placed: Placed | None, build: Build, workspace: Path
) -> Planned:
    """One log that the harness refuses can stop it from opening any, so such logs stay behind."""
    ours = next((s for s in sessions if s and placed and s.id == placed.session_id), None)
    compressed = placed is None or placed.compressed
    files: dict[str, Item] = {}
    seen = {placed.session_id if placed else None}
    room_bytes, unfit, too_many = SESSIONS_LIMIT_MIB * 2**20, 0, 0
    for session in sessions:
        if session and session.id in seen:
            continue
        if not session or session.compressed != compressed or session.log_format > build.log_format:
            unfit += 1
        elif session.size_bytes > room_bytes:
            too_many += 1
        else:
            room_bytes -= session.size_bytes
            seen.add(session.id)
            moves = ours is not None and session.cwd == ours.cwd
            folder = session_folder(
                Path("dsh"), str(workspace) if moves else session.cwd, session.id
            )
            item = _MovedLog(session.log) if moves else Copy(str(session.log))
            files[(folder / session.log.name).as_posix()] = item
    return Planned(files, tuple(_notes(unfit, too_many, build)))


def _notes(unfit: int, too_many: int, build: Build) -> Iterator[str]:
    if too_many:
        yield f"The copy lacks {count(too_many, 'older session')}, past {SESSIONS_LIMIT_MIB:,} MiB."
    if unfit:
        yield f"The copy lacks {count(unfit, 'session')} that {build.label} could not list."
