"""The session that a command works on, when the user may have named none."""

from pathlib import Path

from dshlab.cli import options
from dshlab.cli.output import warn
from dshlab.diagnosis.tracing.likeliest import likeliest_sessions
from dshlab.log.discovery import resolve_log

_MAX_OTHER_SESSIONS = 3


def chosen_log(log: Path | None) -> Path:
    """With no `log`, take the likeliest session, and say so on stderr."""
    if log is not None:
        return resolve_log(log)
    options.say_homes(None)
    chosen, *others = likeliest_sessions()
    warn(f"{chosen.session_id}, because {chosen.reason}.", label="session")
    for other in [other for other in others if other.is_slow][:_MAX_OTHER_SESSIONS]:
        warn(f"{other.session_id}: {other.reason}.", label="also slow")
    if others:
        warn("To try another session, give its id.", label="note")
    return chosen.log
