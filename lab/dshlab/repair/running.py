"""Finding a DSH that is running on a home. Releases that write v0 take no lock."""

from collections.abc import Collection
from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.log.processes import running_dsh
from dshlab.repair.places import places_in


def require_no_dsh_on(logs: Collection[Path]) -> None:
    for process in running_dsh():
        for home in process.homes:
            if any(places_in([home], log) for log in logs):
                raise LabError(
                    f"DSH is running on {home} (process {process.pid}), so nothing was changed. "
                    "It would go on writing from the old log, and break the new one. "
                    "Quit DSH and try again."
                )
