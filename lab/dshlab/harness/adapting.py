"""A copy of a user's log that a stock harness on this machine will load and run.

Events keep their sizes and, unless damage has to be mended, their seqs, so the copy costs what the
original does.
"""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dshlab.harness.releases import choose_release
from dshlab.log.events import OtherEvent, RequestHeader, Row
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.reader import LogReader
from dshlab.logwriter import FrameWriter, encode_row
from dshlab.repair import rewrite_log
from dshlab.text import count

_MOCK_ROUTE = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}
# Valid anywhere in every format, and it only restates the default.
_PLACEHOLDER = {"type": "approval/policy", "data": {"policy": "ask"}}
_REPEAT_THE_ROUTE = ("llm/retry", "request/context")  # The harness compares them with the header.
# Migration refuses older spellings of these, and none bears on the surface or the meter.
_BLANKED_FOR_MIGRATION = (
    *("subagent/descriptor", "permission/preset", "sandbox/mode", "goal/change"),
    *("approval/policy", "web/deepseek-search-llm-request"),
)


@dataclass(frozen=True, slots=True)
class Adapted:
    path: Path
    adaptations: tuple[str, ...]  # Sentences for the user. None holds text or a directory.


def adapt(log: Path | str, folder: Path, release: str | None = None) -> Adapted:
    """Write the copy into `folder`, which must hold no log yet. The original is only read."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        # What repair refuses may still load, so the harness is left to judge.
        repair = rewrite_log(log, output=Path(scratch, "mended"))
        adapted = _rewrite(LogReader(repair.written or log), folder, release)
    kinds = Counter(change.kind for change in repair.changes if repair.written)
    if not kinds:
        return adapted
    mended = ", ".join(f"{kind} ({times})" for kind, times in kinds.items())
    note = f"The log is damaged, and the copy is mended as `dshlab repair` would: {mended}."
    return Adapted(adapted.path, (*adapted.adaptations, note))


def _rewrite(reader: LogReader, folder: Path, release: str | None) -> Adapted:
    header = reader.header
    target = choose_release(release, header.version)
    editor = _Editor(header.version, migrates=header.version < target.log_format)
    path = folder / header.format.file_name
    with path.open("xb") as file:
        writer = FrameWriter(file)
        writer.write(encode_row(json.loads(reader.header_line)))
        writer.write_lines(
            editor.edited(row, line) or line + b"\n" for row, line in reader.rows_with_lines()
        )

    notes = ["The working directory is an empty scratch folder, with no project files or skills."]
    if header.origin == "subagent":
        notes.append("This subagent's session is resumed by itself, without its parent.")
    if editor.migrates:
        notes.append(f"The copy is migrated from format v{header.version} to v{target.log_format}.")
    if reader.torn_tail:
        notes.append("The torn end of the file is left out.")
    notes += [change.format(count(times, "event")) for change, times in editor.changes.items()]
    return Adapted(path, tuple(notes))


class _Editor:
    def __init__(self, log_format: int, *, migrates: bool) -> None:
        self.migrates = migrates
        self.changes: Counter[str] = Counter()
        self._known = KNOWN_TYPES[log_format]

    def edited(self, row: Row, line: bytes) -> bytes | None:
        """The line to write in this one's place, if it must change."""
        if not isinstance(row, OtherEvent | RequestHeader):
            return None
        event = json.loads(line)
        change = self._edit(row, event)
        if change is None:
            return None
        self.changes[change] += 1
        return encode_row(event)

    def _edit(self, row: OtherEvent | RequestHeader, event: dict[str, Any]) -> str | None:
        if isinstance(row, RequestHeader):
            header = event["data"]["header"]
            return _route_to_mock(header.get("config") if isinstance(header, dict) else None)
        if row.type in _REPEAT_THE_ROUTE:
            return _route_to_mock(event.get("data"))
        quoted = repr(row.type[:80]).replace("{", "{{").replace("}", "}}")
        if self.migrates and (row.type not in self._known or row.type in _BLANKED_FOR_MIGRATION):
            blank_event(event)
            return f"Migration may refuse {quoted}, so it is blanked ({{}})."
        if row.type not in self._known and not row.ignorable:
            event["ignorable"] = True
            return f"The plugin event {quoted} is marked ignorable ({{}})."
        return None


def _route_to_mock(route: object) -> str | None:
    """Compaction asks the last request's provider for its window, and gives up on a stranger."""
    if not isinstance(route, dict) or route.get("provider") in (None, _MOCK_ROUTE["provider"]):
        return None
    route.update({key: value for key, value in _MOCK_ROUTE.items() if key in route})
    return "Another provider is replaced by the mock model, with DeepSeek's context window ({})."


def blank_event(event: dict[str, Any]) -> None:
    place = {"seq": event["seq"], "time": event["time"]}
    event.clear()
    event.update(_PLACEHOLDER, **place)
