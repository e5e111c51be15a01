"""Files in the wrong place in a home. One of them can stop every session of that home."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dshlab.diagnosis.findings import Finding, finding, with_releases
from dshlab.diagnosis.rules import readers_of
from dshlab.log.header import Header
from dshlab.log.homes import PROJECT_KEY, current_log_name, session_folder
from dshlab.log.long_paths import plain, reachable

_OUT = "Move it out of the `sessions` folder."


def misplacement(log: Path, header: Header) -> Finding | None:
    """For a log in a home, where its header allows only one place and one name."""
    parts, right_name = log.absolute().parts, header.format.file_name
    if not (_is_project(parts[:-2]) and current_log_name([log.name])):
        return None
    folder = log.absolute().parent
    right = reachable(session_folder(folder.parents[2], header.cwd, header.id))
    if not _is_same(folder, right):
        # The right project's name would give away the working directory.
        cure = "Move it back to the folder of its project, or out of the `sessions` folder."
        if right.exists():
            cure = f"The session is also in its right place. {_OUT}"
        elif _is_same(folder.parent, right.parent):
            cure = f"Rename it to {right.name}, or move it out of the `sessions` folder."
        problem = f"The folder {folder} is not where the log's header says it belongs."
        file = folder
    elif log.name.lower().removesuffix(".zstd") != right_name.removesuffix(".zstd"):
        problem = f"The name of {log} does not fit its format, which is v{header.version}."
        cure, file = f"Rename it to {right_name}, or move it out of the `sessions` folder.", log
    else:
        return None
    found = finding("misplaced-session", None, f"{problem} DSH then fails to list sessions. {cure}")
    found.file = str(file)
    return with_releases(found, readers_of(header.version), header.version)


def faults_of_homes(logs: Iterable[Path]) -> list[Finding]:
    """Of every home that holds one of the logs. Each finding names a `file`."""
    paths = [Path(plain(log)).parts for log in logs]
    projects = {parts[:-depth] for parts in paths for depth in (1, 2)}
    roots = sorted({project[:-1] for project in projects if _is_project(project)})
    return [found for root in roots for found in _faults_under(Path(*root))]


def _is_project(parts: tuple[str, ...]) -> bool:
    return parts[-2:-1] == ("sessions",) and bool(PROJECT_KEY.fullmatch(parts[-1]))


def _faults_under(root: Path) -> Iterator[Finding]:
    plain: list[str] = []
    compressed: list[str] = []
    for project in filter(_is_folder, _entries(str(root))):
        for entry in _entries(project.path):
            if _is_folder(entry):
                for file in _entries(entry.path):
                    if current_log_name([file.name]):
                        (compressed if file.name.lower().endswith(".zstd") else plain).append(
                            file.path
                        )
            elif entry.name.endswith((".jsonl", ".jsonl.zstd")):
                problem = "lies directly in a project's folder"
                yield _stops_every_session("stray-log", entry.path, problem)
    # A home has one setting for all its logs. It is zstd unless the user has changed it.
    if len(plain) > len(compressed) and not {f"{path}.zstd" for path in plain} >= {*compressed}:
        odd, problem = compressed, "is compressed, while the other logs of this home are plain text"
    else:
        odd, problem = plain, "is plain text, while the other logs of this home are compressed"
    for path in odd if compressed else ():
        yield _stops_every_session("mixed-encoding", path, problem)


def _stops_every_session(code: str, path: str, problem: str) -> Finding:
    message = f"The file {path} {problem}. DSH then fails to open any session. {_OUT}"
    found = finding(code, None, message)
    found.file = path
    return found


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """The search for logs reports a folder that cannot be read."""
    with suppress(OSError), os.scandir(reachable(Path(folder))) as listing:
        return sorted(listing, key=lambda entry: entry.name)
    return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)  # As DSH does.


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one == other or one.samefile(other)
    return False
