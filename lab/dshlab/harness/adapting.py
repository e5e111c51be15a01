"""A copy of a user's log that a stock harness on this machine will load and run.

It gets the cures of `dshlab repair`. Messages keep their sizes and, unless a cure must add events,
their seqs, so the copy costs what the original does.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dshlab.diagnosis.findings import quoted
from dshlab.harness.builds.choosing import build_of
from dshlab.harness.options import Setup
from dshlab.log.discovery import resolve_log
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.legacy import LEGACY_TYPES
from dshlab.log.rewriter import Event, each_event, rewrite
from dshlab.log.text import LogText
from dshlab.repair import Aim
from dshlab.repair.drafts import Drafts
from dshlab.repair.procedure import treat
from dshlab.repair.renumbering import OPENING, field_of
from dshlab.text import count

NO_PROJECT = "The working directory is an empty scratch folder, with no project files or skills."
_MOCK_ROUTE = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}
_REPEAT_THE_ROUTE = ("llm/retry", "request/context")  # The harness compares them with the header.
_MAX_LISTED_CURES = 8


@dataclass(frozen=True, slots=True)
class Adapted:
    path: Path
    adaptations: tuple[str, ...]  # Sentences for the user. None holds text or a directory.
    plain_mb: float  # Of its rows, uncompressed.
    provider: str | None  # That of its last request, if the mock has replaced it.


def adapt(log: Path | str, folder: Path, release: str | None = None) -> Adapted:
    """Write the copy into `folder`, which must hold no log yet. The original is only read."""
    folder.mkdir(parents=True, exist_ok=True)
    header = LogText(log).header
    release_format = build_of(Setup(release=release), header.version).log_format
    path = folder / header.format.file_name
    editor = _Editor(header.version)
    with Drafts(folder) as drafts:
        # What repair refuses may still load, so the harness is left to judge what was cured of it.
        aim = Aim(release_format, marks_unfamiliar=True)
        repair, [patient] = treat(resolve_log(log), aim, drafts, split=False, is_mere_copy=True)
        with path.open("xb") as file:
            rewrite(LogText(patient.path), file, each_event(editor.edited, only=editor.may_change))

    notes = [NO_PROJECT]
    if header.origin == "subagent":
        notes.append("This subagent's session is resumed by itself, without its parent.")
    if header.version < release_format:
        notes.append(f"The copy is migrated from format v{header.version} to v{release_format}.")
    if repair.branches:
        notes.append(
            "Two processes wrote this log. The copy holds the branch that was written last."
        )
    notes += [f"{change} ({count(times, 'event')})." for change, times in editor.changes.items()]
    cures = Counter(
        change.kind if change.call_id else change.description for change in patient.changes
    )
    if cures:
        listed = (
            f"{what.rstrip('.')} ({n:,})" for what, n in islice(cures.items(), _MAX_LISTED_CURES)
        )
        more = "; and more" * (len(cures) > _MAX_LISTED_CURES)
        notes.append(f"The copy is repaired as `dshlab repair` would: {'; '.join(listed)}{more}.")
    return Adapted(path, tuple(notes), editor.plain_bytes / 1e6, editor.provider)


class _Editor:
    """What only a copy needs, and a user's own log must never get."""

    def __init__(self, version: int) -> None:
        self.changes: Counter[str] = Counter()
        self.plain_bytes = 0
        self.provider: str | None = None
        self._known = {*KNOWN_TYPES[version], *LEGACY_TYPES}
        self._untouched = {
            name.encode() for name in self._known - {"request/header", *_REPEAT_THE_ROUTE}
        }

    def may_change(self, line: bytes) -> bool:
        self.plain_bytes += len(line)
        opening = OPENING.match(line)
        return not opening or not (opening[1] in self._untouched or opening[1].endswith(b"-chunks"))

    def edited(self, event: Event) -> Event | None:
        kind, data = str(event.get("type")), field_of(event, "data")
        route = field_of(field_of(data, "header"), "config") if kind == "request/header" else data
        if kind in ("request/header", *_REPEAT_THE_ROUTE):
            # Compaction asks the last request's provider for its window, and gives up on others.
            provider = field_of(route, "provider")
            is_stock = provider in (None, _MOCK_ROUTE["provider"])
            if kind == "request/header":
                self.provider = None if is_stock else str(provider)
            if is_stock:
                return None
            route.update({key: value for key, value in _MOCK_ROUTE.items() if key in route})
            change = (
                "Another provider is replaced by the mock model, with DeepSeek's context window"
            )
        elif kind in self._known or "seq0" in event or event.get("ignorable"):
            return None
        else:
            event["ignorable"] = True
            change = f"The event {quoted(kind)} is unknown to this release, and is marked ignorable"
        self.changes[change] += 1
        return event
