"""The user's own profile and logs, so that advice can name them. Nothing is run."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dshlab.harness.profiles import own_patches, profile_names
from dshlab.log.errors import LabError
from dshlab.log.homes import home_holding, is_usual_home
from dshlab.log.text import LogText


def profile_behind(logs: Sequence[Path], *, on_web: bool) -> Path | None:
    """The one profile in the homes of these logs that can have written them."""
    homes = set(filter(None, map(home_holding, logs)))
    profiles = [home / "profiles" / name for home in homes for name in profile_names(home)]
    if len(profiles) > 1:
        profiles = [each for each in profiles if (each.name in ("web", "desktop")) == on_web]
    return profiles[0] if len(profiles) == 1 else None


def mentions(profile: Path, name: str) -> bool:
    """Whether the profile lists such a package or patches such a row."""
    files = [profile / "package.json", *own_patches(profile)]
    return any(file.is_file() and name.encode() in file.read_bytes() for file in files)


def session_argument(session_id: str | None, logs: Sequence[Path]) -> Path | str | None:
    """How a command can name one of these logs. An id is looked up only in the user's homes."""
    for log in logs:
        with suppress(LabError, OSError):
            if not is_usual_home(home_holding(log)) and LogText(log).header.id == session_id:
                return log
    return session_id
