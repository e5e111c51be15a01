"""Putting back the log from before its last repair."""

from collections import Counter
from collections.abc import Iterator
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
    """Make the newest backup the log again. It is refused if the conversation has gone on since.

    A log that has gained only other events, such as a new title, is kept as `NAME.undone`.
    """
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
        newest = _newest_generation(target)
        if not backups or newest.stat().st_mtime > target.stat().st_mtime:
            return _refused(
                repair,
                f"The session was migrated after its repair, and DSH now reads {newest.name}. "
                "The backup lacks whatever was added there.",
            )
        backup = backups[max(backups)]
        if (old := LogText(backup)).header.id != current.header.id:
            return _refused(repair, f"{backup.name} holds another session.")
        turns, messages, events = _gained(current, old)
        if turns or messages:
            what = count(turns, "turn") if turns else count(messages, "message")
            reason = f"The session has gained {what} since the repair, which {backup.name} lacks."
            return _refused(repair, reason)
        require_no_dsh_on(files.homes_of(path))
        with files.writing(target, path):
            repair.backup = files.back_up(target, "undone") if events else None
            files.put_back(backup, target, before, files.projection_caches(path, repair.session_id))
        repair.written, repair.restored = target, backup
    return repair


def has_backup(log: Path) -> bool:
    """Of this log, or of the older one that it was migrated from."""
    with suppress(OSError):
        log = log.resolve()
        older = (each.file_name for each in FORMATS.values())
        return any(map(files.backups, (log, *map(log.with_name, older))))
    return False


def _refused(repair: Repair, reason: str) -> Repair:
    repair.refused = [Finding("cannot-undo", "warning", None, reason)]
    return repair


def _newest_generation(log: Path) -> Path:
    """The file that DSH now reads, if the log has a name that DSH gives."""
    if not current_log_name([log.name]):
        return log
    return log.with_name(current_log_name(path.name for path in log.parent.iterdir()) or log.name)


def _gained(current: LogText, old: LogText) -> tuple[int, int, int]:
    """How many turns, messages and events of any type.

    A repair adds no message, and an event that it adds has the time of an older one.
    """
    old_times, messages = set(), 0
    for _, time, is_message in _events(old):
        old_times.add(time)
        messages -= is_message
    new_types: Counter[str] = Counter()
    for event_type, time, is_message in _events(current):
        new_types[event_type] += time not in old_times
        messages += is_message
    del new_types["session/end-seed"]  # Merely opening a session writes one.
    return new_types["turn/start"], max(0, messages), new_types.total()


def _events(log: LogText) -> Iterator[tuple[str, str, bool]]:
    """The type and time of each, and whether it is a message with content."""
    try:
        for event in filter(None, map(decode_row, log.lines())):
            event_type, data = str(event.get("type")), event.get("data")
            time = event.get("time", event.get("time0"))
            content = field_of(field_of(data, "message", data), "content")
            is_message = event_type in _MESSAGE_TYPES and bool(content)
            yield event_type, str(round(time) if type(time) is float else time), is_message
    except LogError as error:
        raise LabError(
            f"{error}. What an undo would lose is unknown, so nothing was changed."
        ) from None
