"""Finding a DSH that is running on a home. Releases that write v0 take no lock."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.log.homes import find_homes
from dshlab.repair.places import places_in

_DSH = re.compile(r"(dsh|deepseek[-_ ]harness)([-_ .].*)?", re.IGNORECASE)
_INTERPRETER = re.compile(r"(node|nodejs|bun|deno|electron)(\.exe)?", re.IGNORECASE)
_SCRIPT_WORDS = 8


def require_no_dsh_on(logs: Collection[Path]) -> None:
    import psutil

    for process in psutil.process_iter(["cmdline", "username"]):
        command = process.info["cmdline"]
        if not command or not is_dsh(command):
            continue
        try:
            used = _homes_used(command[0], process.environ(), process.cwd())
        except psutil.NoSuchProcess:
            continue
        except psutil.AccessDenied:  # Run as administrator, or by another user.
            is_mine = process.info["username"] in (None, psutil.Process().username())
            used = find_homes() if is_mine else []
        for home in used:
            if any(places_in([home], log) for log in logs):
                raise LabError(
                    f"DSH is running on {home} (process {process.pid}), so nothing was changed. "
                    "It would go on writing from the old log, and break the new one. "
                    "Quit DSH and try again."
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


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\]", path)


def _homes_used(program: str, environment: dict[str, str], cwd: str) -> list[Path]:
    user = environment.get("USERPROFILE" if os.name == "nt" else "HOME") or str(Path.home())
    named = environment.get("DSH_HOME", "").strip()
    if not named and "desktop" in program.lower():  # An app may choose its home as it runs.
        return [Path(user, ".dsh"), *find_homes()]
    return [Path(cwd, re.sub(r"^~(?=$|[/\\])", lambda _: user, named or "~/.dsh"))]
