"""Finding the user's profiles."""

from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.log.homes import dsh_home


def find_profile(name: str, log: Path | None = None) -> Path:
    """The folder of a profile, in your DSH home or else in the home that holds `log`."""
    homes = [dsh_home(), *(log.absolute().parents if log else ())]
    folders = [home / "profiles" / name for home in homes]  # An absolute `name` wins the join.
    for folder in folders:
        if (folder / "package.json").is_file():
            return folder
    known = sorted(path.parent.name for path in homes[0].glob("profiles/*/package.json"))
    raise LabError(
        f"There is no profile {name!r} in {homes[0] / 'profiles'}. "
        + (f"It has: {', '.join(known)}." if known else "Set DSH_HOME to your DSH home.")
    )
