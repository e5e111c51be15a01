"""Putting back the log from before its last repair."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dshlab.diagnosis.findings import Finding
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LabError, LogError
from dshlab.log.homes import current_log_name
from dshlab.log.rewriter import decode_row
from dshlab.log.text import LogText
from dshlab.repair import files, runs
from dshlab.repair.keeping import NOTE_ID_PREFIX
from dshlab.repair.lock import session_lock
from dshlab.repair.outcome import Repair
from dshlab.repair.places import places_of
from dshlab.repair.renumbering import field_of
from dshlab.repair.running import require_no_dsh_on
from dshlab.text import count

_MESSAGE_TYPES = ("user/message", "assistant/message")


def undo_repair(log: Path | str, only: Path | None = None) -> Repair:
    """Make the newest backup the log again. It is refused if the conversation has gone on since.

    A log that has gained only other events, such as a new title, is kept as `NAME.undone`.
    With `only`, it is also refused if the newest backup is not that one.
    """
    path = resolve_log(log)
    files.require_on_disk(path)
    with session_lock(path):
        target = path.resolve() if path.is_symlink() else path
        before = files.fingerprint(target)
        current = LogText(target)
        repair = Repair(path, current.header.id)
        files.drop_false_backups(target)
        backups = files.backups(target)
        if not backups and not any(map(Path.exists, runs.last_run([target]).values())):
            raise LabError(f"There is no backup beside {target}, so there is nothing to undo.")
        newest = max(map(_newest_generation, [target, *places_of(path)]), key=os.path.getmtime)
        if not backups or newest.stat().st_mtime > target.stat().st_mtime:
            return _refused(
                repair,
                f"The session was migrated after its repair, and DSH now reads {newest.name}. "
                "The backup lacks whatever was added there.",
            )
        backup = backups[max(backups)]
        if only and only.name != backup.name:
            return _refused(repair, f"The newest backup is {backup.name}, of another run.")
        if (old := LogText(backup)).header.id != current.header.id:
            return _refused(repair, f"{backup.name} holds another session.")
        turns, messages, events = _gained(current, old)
        if turns or messages:
            what = count(turns, "turn") if turns else count(messages, "message")
            reason = f"The session has gained {what} since the repair, which {backup.name} lacks."
            return _refused(repair, reason)
        require_no_dsh_on([path])
        caches = files.projection_caches(path, repair.session_id)
        with files.writing(target, path), runs.remembering(backup, target):
            kept = files.next_backup(target, "undone")
            files.swap_in(backup, target, kept, before, caches)
        if events:
            repair.backup = kept
        else:
            kept.unlink()
        repair.written, repair.restored = target, backup
    return repair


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

    A repair adds no message but its note, and an event that it adds has the time of an older one.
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
            is_note = str(field_of(data, "id")).startswith(NOTE_ID_PREFIX)
            is_message = event_type in _MESSAGE_TYPES and bool(content) and not is_note
            yield event_type, str(round(time) if type(time) is float else time), is_message
    except LogError as error:
        raise LabError(
            f"{error}. What an undo would lose is unknown, so nothing was changed."
        ) from None
