"""The DSH processes on this computer, and the homes that they use."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dshlab.log.homes import PROJECT_KEY, find_homes, home_holding
from dshlab.log.long_paths import extended

_DSH = re.compile(r"(dsh|deepseek[-_ ]harness)([-_ .].*)?", re.IGNORECASE)
_INTERPRETER = re.compile(r"(node|nodejs|bun|deno|electron)(\.exe)?", re.IGNORECASE)
_SCRIPT_WORDS = 8


class RunningDsh(NamedTuple):
    pid: int
    homes: list[Path]
    is_guess: bool  # Its settings could not be read, so it may use any home.


def running_dsh() -> Iterator[RunningDsh]:
    import psutil

    # On macOS, psutil 7.2 and older may raise either of the last two in place of the first.
    denied = (psutil.AccessDenied, OSError, SystemError)
    for process in psutil.process_iter(["username"]):
        try:
            command = process.cmdline()
        except (psutil.NoSuchProcess, *denied):
            continue
        if not command or not is_dsh(command):
            continue
        try:
            used = _homes_used(command[0], process.environ(), process.cwd())
        except psutil.NoSuchProcess:
            continue
        except denied:  # Run as administrator, or by another user.
            is_mine = process.info["username"] in (None, psutil.Process().username())
            yield RunningDsh(process.pid, find_homes() if is_mine else [], is_guess=True)
        else:
            yield RunningDsh(process.pid, used, is_guess=False)


def is_surely_idle(log: Path) -> bool:
    """Whether the log lies in a home that no DSH is using. Of a lone log, nothing is known."""
    folders = Path(os.path.abspath(log)).parents  # noqa: PTH100
    if not (home_holding(log) and PROJECT_KEY.fullmatch(folders[1].name)):
        return False
    project = _real(folders[1])
    return not any(
        process.is_guess
        or any(_real(home / "sessions" / folders[1].name) == project for home in process.homes)
        for process in running_dsh()
    )


def is_dsh(command: Sequence[str]) -> bool:
    """DSH's own executable, a desktop app, or Node running a script or package of DSH."""
    program = _parts(command[0])[-1]
    if not _INTERPRETER.fullmatch(program):
        return bool(_DSH.fullmatch(program))
    for parts in map(_parts, command[1:_SCRIPT_WORDS]):
        in_package = parts.index("node_modules") if "node_modules" in parts else -1
        if any(map(_DSH.fullmatch, parts[in_package:])) or "deepseek-harness" in parts:
            return True
    return False


def _real(path: Path) -> str:
    return os.path.realpath(extended(path))


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\]", path)


def _homes_used(program: str, environment: dict[str, str], cwd: str) -> list[Path]:
    user = environment.get("USERPROFILE" if os.name == "nt" else "HOME") or str(Path.home())
    named = environment.get("DSH_HOME", "").strip()
    if not named and "desktop" in program.lower():  # An app may choose its home as it runs.
        return [Path(user, ".dsh"), *find_homes()]
    return [Path(cwd, re.sub(r"^~(?=$|[/\\])", lambda _: user, named or "~/.dsh"))]
