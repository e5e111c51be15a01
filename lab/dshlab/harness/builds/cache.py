"""Pinned wheels, unpacked into the user's cache on first use.

Every entry is built in a folder of its own and published by one rename, so an entry that exists
is whole, whatever was interrupted and however many processes install at once.
"""

import hashlib
import os
import re
import shutil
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

_PARTIAL_PREFIX = ".partial-"
_ABANDONED_AFTER_S = 6 * 3600
_PIP_PROGRESS = re.compile(r"Progress (\d+) of (\d+)")
_PIP_CONNECTION = re.compile(r"(?:after connection broken by|Could not fetch URL \S+) (.*)")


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
        partial = Path(tempfile.mkdtemp(prefix=_PARTIAL_PREFIX, dir=entry.parent))
        try:
            build(partial)
            partial.chmod(0o755)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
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
    ]
    print(f"Installing {pin} in {cache_folder()} (first use only)", file=sys.stderr)
    complaints, unreachable, started_s = [], None, time.monotonic()
    with (
        progress(pin, None, unit="MB") as bar,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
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
                elif broken := _PIP_CONNECTION.search(line):
                    unreachable = broken[1]
                elif "error" in line.lower() or "No module named" in line:
                    complaints.append(line.strip())
        except BaseException:
            pip.kill()
            raise
        finally:
            limit.cancel()
    if pip.returncode != 0 and unreachable:
        raise HarnessUnavailable(
            f"Cannot install {pin}: pip cannot connect to its package index. Check the network and "
            "your proxy, set PIP_INDEX_URL to a mirror, or run your own DSH with --dsh. "
            f"pip said: {re.sub(r'<[^>]*>[:,]? ?', '', unreachable)[:300]}"
        )
    if pip.returncode != 0 and timeout_s and time.monotonic() - started_s >= timeout_s:
        raise HarnessUnavailable(f"Cannot install {pin}: the download took over {timeout_s:g} s.")
    if pip.returncode != 0:
        raise HarnessUnavailable(
            f"Cannot install {pin}. It needs pip's package index, and has wheels for Linux "
            f"(glibc 2.28), macOS 14 and Windows only. pip said: {' '.join(complaints[-2:])[:400]}"
        )
    return next(folder.glob("*.whl"))


def _remove_abandoned(cache: Path) -> None:
    """Clear what killed installs left. Recent folders may belong to one still running."""
    for partial in cache.glob(f"{_PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(partial)
