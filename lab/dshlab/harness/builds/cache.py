"""Pinned wheels, unpacked into the user's cache on first use.

Every entry is built in a folder of its own and published by one rename, so an entry that exists
is whole, whatever was interrupted and however many processes install at once.
"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from dshlab.harness.builds.releases import Wheel
from dshlab.harness.errors import HarnessUnavailable
from dshlab.log.homes import expanded
from dshlab.progress import progress
from dshlab.scratch.sweeper import remove

_PARTIAL_PREFIX = ".partial-"
_ABANDONED_AFTER_S = 6 * 3600
_PIP_PROGRESS = re.compile(r"Progress (\d+) of (\d+)")
_PIP_NO_ACCESS = re.compile(
    r"(?:after connection broken by |Could not fetch URL \S+ |(?=HTTP error \d+ while))(.*)"
)


def cache_folder() -> Path:
    chosen = os.environ.get("DSHLAB_CACHE")
    return expanded(chosen).absolute() if chosen else user_cache_path("dshlab", False)


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """The cache entry `name`. If it is missing, `build` fills the empty folder it is given."""
    entry = cache_folder() / name
    if entry.is_dir():
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(entry.parent)
        # Short, and not nested, so that the longest paths still fit on Windows.
        partial = entry.with_name(_PARTIAL_PREFIX + os.urandom(4).hex())
        partial.mkdir()  # Not private: made by an administrator, that would shut the user out.
        try:
            build(partial)
            partial.chmod(0o755)
            partial.rename(entry)
        finally:
            remove(str(partial))
    except OSError as error:
        if not entry.is_dir():  # Otherwise another process published it first.
            raise HarnessUnavailable(
                f"Cannot install {name} in {entry.parent}: {error.strerror}. "
                "Set DSHLAB_CACHE to a writable folder with 2 GB free."
            ) from error
    return entry


def unpacked(wheel: Wheel, timeout_s: float | None = None) -> Path:
    """The folder that holds the contents of this platform's wheel. `timeout_s` is for pip."""

    def build(folder: Path) -> None:
        with (
            tempfile.TemporaryDirectory(prefix=_PARTIAL_PREFIX, dir=folder.parent) as downloads,
            zipfile.ZipFile(_download(wheel, Path(downloads), timeout_s)) as archive,
        ):
            for member in archive.infolist():
                path = Path(archive.extract(member, folder))
                if member.external_attr >> 16 & 0o111:  # zipfile drops the mode.
                    path.chmod(0o755)

    return cached(entry_name(wheel), build)


def entry_name(wheel: Wheel) -> str:
    return f"{wheel.project}-{wheel.version}"


def derived_name(prefix: str, file: Path) -> str:
    """For an entry made from a file of the user's, which an update may replace."""
    status = file.stat()
    identity = os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns}")
    return f"{prefix}-{hashlib.sha256(identity).hexdigest()[:10]}"


def damaged(path: Path, problem: str) -> HarnessUnavailable:
    """The error for a cache entry, or a path within one, that has been harmed since."""
    entry = cache_folder() / path.relative_to(cache_folder()).parts[0]
    return HarnessUnavailable(
        f"The cache seems damaged: {problem}. Delete {entry}, and the lab will install it again."
    )


def _download(wheel: Wheel, folder: Path, timeout_s: float | None) -> Path:
    """Have pip fetch and verify the wheel, so the user's index, proxy and certificates apply."""
    pin = f"{wheel.project}=={wheel.version}"
    requirements = folder / "requirements.txt"
    hashes = " ".join(f"--hash=sha256:{digest}" for digest in wheel.sha256)
    requirements.write_text(f"{pin} {hashes}\n", encoding="utf-8")
    command = [
        *(sys.executable, "-m", "pip", "download", "--requirement", str(requirements)),
        *("--dest", str(folder), "--require-hashes", "--no-deps", "--only-binary=:all:"),
        *("--no-cache-dir", "--no-input", "--disable-pip-version-check", "--progress-bar=raw"),
        "-vv",  # Only then does pip tell an index that refuses from one with no wheel that fits.
    ]
    print(f"Installing {pin} in {cache_folder()} (first use only)", file=sys.stderr)
    complaints, unreachable, started_s = [], None, time.monotonic()
    is_for_other_platforms = False
    with (
        progress(pin, None, unit="MB") as bar,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
        ) as pip,
    ):
        limit = threading.Timer(timeout_s or _ABANDONED_AFTER_S, pip.kill)
        limit.start()
        try:
            for line in pip.stdout or ():
                if sizes := _PIP_PROGRESS.match(line):
                    bar.total = int(sizes[2]) // 10**6
                    bar.update(int(sizes[1]) // 10**6 - bar.n)
                elif broken := _PIP_NO_ACCESS.search(line):
                    unreachable = broken[1]
                elif "none of the wheel's tags" in line:
                    is_for_other_platforms |= f"-{wheel.version}-" in line
                elif line.startswith("Collecting"):  # One index has it, whatever the others said.
                    unreachable, is_for_other_platforms = None, False
                elif "error" in line.lower() or "No module named" in line:
                    complaints.append(line.strip())
        except BaseException:
            pip.kill()
            raise
        finally:
            limit.cancel()
    if pip.returncode == 0:
        return next(folder.glob("*.whl"))
    if is_for_other_platforms:
        raise HarnessUnavailable(
            f"Cannot install {pin}: it has no wheel for this platform. There are wheels for Linux "
            "(glibc 2.28), macOS 14 and Windows on x64. Run your own DSH with --dsh."
        )
    if unreachable:
        raise HarnessUnavailable(
            f"Cannot install {pin}: pip cannot get it from its package index. Check the network "
            "and your proxy, set PIP_INDEX_URL to a mirror, or run your own DSH with --dsh. "
            f"pip said: {re.sub(r'<[^>]*>[:,]? ?', '', unreachable)[:300]}"
        )
    if timeout_s and time.monotonic() - started_s >= timeout_s:
        raise HarnessUnavailable(f"Cannot install {pin}: the download took over {timeout_s:g} s.")
    raise HarnessUnavailable(f"Cannot install {pin}. pip said: {' '.join(complaints[-2:])[:400]}")


def _remove_abandoned(cache: Path) -> None:
    """Clear what killed installs left. Recent folders may belong to one still running."""
    for partial in cache.glob(f"{_PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                remove(str(partial))
