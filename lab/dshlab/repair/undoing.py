"""Putting back the log from before its last repair."""

from contextlib import suppress
from pathlib import Path

from dshlab.log.diagnosis.findings import Finding
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LabError, LogError
from dshlab.log.formats import FORMATS
from dshlab.log.homes import current_log_name
from dshlab.log.text import LogText
from dshlab.logwriter import decode_row
from dshlab.repair import files
from dshlab.repair.lock import session_lock
from dshlab.repair.outcome import Repair
from dshlab.repair.renumbering import field_of
from dshlab.repair.running import require_no_dsh_on
from dshlab.text import count

_MESSAGE_TYPES = ("user/message", "assistant/message")


def undo_repair(log: Path | str) -> Repair:
    """Make the newest backup the log again. It is refused if the session has gone on since."""
    path = resolve_log(log)
    files.require_on_disk(path)
    with session_lock(path):
        target = path.resolve() if path.is_symlink() else path
        before = files.fingerprint(target)
        current = LogText(target)
        repair = Repair(path, current.header.id)
        backups = files.backups(target)
        if not backups and not has_backup(target):
            raise LabError(f"There is no backup beside {target}, so there is nothing to undo.")
        backup = backups[max(backups)] if backups else None
        if reason := _reason_to_refuse(current, backup):
            repair.refused = [Finding("cannot-undo", "warning", None, reason)]
        elif backup:
            require_no_dsh_on(files.homes_of(path))
            with files.writing(target, path):
                files.put_back(
                    backup, target, before, files.projection_caches(path, repair.session_id)
                )
            repair.written, repair.restored = target, backup
    return repair


def has_backup(log: Path) -> bool:
    """Of this log, or of the older one that it was migrated from."""
    with suppress(OSError):
        log = log.resolve()
        older = (each.file_name for each in FORMATS.values())
        return any(map(files.backups, (log, *map(log.with_name, older))))
    return False


def _reason_to_refuse(current: LogText, backup: Path | None) -> str | None:
    log = current.path
    newest = log.with_name(current_log_name(path.name for path in log.parent.iterdir()) or log.name)
    is_outdated = current_log_name([log.name]) and newest.stat().st_mtime > log.stat().st_mtime
    if backup is None or is_outdated:
        return (
            f"The session was migrated after its repair, and DSH now reads {newest.name}. "
            "The backup lacks whatever was added there."
        )
    old = LogText(backup)
    if old.header.id != current.header.id:
        return f"{backup.name} holds another session."
    old_times, _, old_messages = _contents(old)
    _, turn_times, messages = _contents(current)
    # A repair adds no message, and an event that it adds has the time of an older one.
    added = sum(time not in old_times for time in turn_times)
    if added or messages > old_messages:
        what = count(added, "turn") if added else count(messages - old_messages, "message")
        return f"The session has gained {what} since the repair, which {backup.name} lacks."
    return None


def _contents(log: LogText) -> tuple[set[str], list[str], int]:
    """All times, those of the turns' starts, and how many messages have content."""
    times, turn_times, messages = set(), [], 0
    try:
        for event in filter(None, map(decode_row, log.lines())):
            time = event.get("time", event.get("time0"))
            times.add(time := str(round(time) if type(time) is float else time))
            if event.get("type") == "turn/start":
                turn_times.append(time)
            elif event.get("type") in _MESSAGE_TYPES:
                data = event.get("data")
                messages += bool(field_of(field_of(data, "message", data), "content"))
    except LogError as error:
        raise LabError(
            f"{error}. What an undo would lose is unknown, so nothing was changed."
        ) from None
    return times, turn_times, messages
