"""The Node on which a tree of the harness runs."""

import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from dshlab.harness.builds.releases import STOCK_NODE
from dshlab.harness.errors import HarnessUnavailable
from dshlab.harness.profiles import read_manifest
from dshlab.log.errors import LabError

_USUAL_RANGE = "^22.19 || >=24"  # For a build that states none, as the pinned releases do.
_COMPARISON = re.compile(r"(\^|~|[<>]?=?)\s*v?(\d+(?:\.\d+){0,2})(?:\.[xX*])*")


def own_node_for(package: Path) -> str | None:
    """The user's Node if it fits the build, or None if only the pinned one does."""
    wanted = _stated_range(package) or _USUAL_RANGE
    version, path = _users_node()
    if version and fits(version, wanted):
        return path
    if fits(STOCK_NODE.version, wanted):
        return None
    yours = f"Your `node` is {version}" if version else "There is no `node` on your PATH"
    raise HarnessUnavailable(
        f"Your DSH needs Node {wanted}. {yours}, and the lab's own is "
        f"{STOCK_NODE.version}. Install a Node that fits, and put it first on your PATH."
    )


def fits(version: str, npm_range: str) -> bool:
    """A range that we cannot read refuses no Node. The self-test then judges the build."""
    for choice in npm_range.split("||"):
        bounds = re.sub(r"(\S+) +- +(\S+)", r">=\1 <=\2", choice)
        with suppress(InvalidSpecifier):
            if not SpecifierSet(_COMPARISON.sub(_specifier, bounds)).contains(version, True):
                continue
        return True
    return False


def _specifier(comparison: re.Match[str]) -> str:
    sign, number = comparison.groups()
    parts = number.split(".")
    if sign in ("^", "~", "=", ""):
        fixed = parts[: {"^": 1, "~": 2}.get(sign)]
        return f">={number},=={'.'.join(fixed)}.*,"
    if sign in ("<=", ">"):  # To npm, 24 stands for every 24.x.
        after = ".".join([*parts[:-1], str(int(parts[-1]) + 1)])
        return f"{'<' if sign == '<=' else '>='}{after},"
    return f"{sign}{number},"


def _stated_range(package: Path) -> str | None:
    """In a checkout of the source, only the manifest at its root states one."""
    for folder in (package, *package.parents):
        with suppress(LabError):
            match read_manifest(folder):
                case {
                    "name": "@deepseek-ai/dsh" | "@deepseek-ai/dsh-root",
                    "engines": {"node": str(wanted)},
                }:
                    return wanted
    return None


@cache
def _users_node() -> tuple[str, str] | tuple[None, None]:
    """The Node that their native modules were built for, and not a version manager's shim."""
    if node := shutil.which("node"):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            ask = [node, "-p", "process.versions.node + ' ' + process.execPath"]
            said = subprocess.run(ask, capture_output=True, encoding="utf-8", timeout=30).stdout
            if found := re.fullmatch(r"(\d+\.\d+\.\d+)\S* (.+)", said.strip()):
                return found[1], found[2]
    return None, None
