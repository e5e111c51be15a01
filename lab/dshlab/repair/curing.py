"""Diagnose, cure one kind of fault, and diagnose the result, until the releases accept the log."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import SEVERITY, Finding, finding
from dshlab.diagnosis.refusals import Refusal
from dshlab.diagnosis.rules import readers_of
from dshlab.log.errors import EventError, LabError
from dshlab.log.rewriter import rewrite_blocks
from dshlab.repair.cures import Cure, storage
from dshlab.repair.cures.call_ids import call_id_cure
from dshlab.repair.cures.fields import OF_THE_TYPE, field_cure
from dshlab.repair.cures.messages import content_cure, order_cure
from dshlab.repair.cures.nesting import nesting_cure
from dshlab.repair.cures.poison import poison_cure
from dshlab.repair.cures.repeated_ids import repeated_id_cure
from dshlab.repair.cures.slices import SurfaceHistory
from dshlab.repair.cures.surrogates import surrogate_cure
from dshlab.repair.drafts import Drafts
from dshlab.repair.outcome import Change
from dshlab.repair.resuming import edited_from, frame_before

_WHY_NO_CURE = {
    "unreadable": "What the damaged part held cannot be known. Restore the file from a backup.",
    "seq-break": "Closing the break would mean inventing events.",
    "stale-reference": "What it should point at is a guess. Repair the log from before the edit.",
    "duplicate-call-id": "Which result belongs to which call is a guess.",
    "empty-call-id": "Which result belongs to which call is a guess.",
    "newer-event": "That release cannot read it, and the event must not be skipped.",
    "orphan-result": "A repair would mean inventing a call or deleting a result.",
}
_NO_CURE = "No repair is known that keeps the conversation as it was."
_POISON = "dangling-tool-call"
_NOT_OF_ONE_EVENT = (_POISON, "newer-event", "empty-call-id", "duplicate-call-id")
_STOP_READING = ("unreadable", "seq-break")
_MAX_PASSES = 16
# The reader checks only the fields that it decodes, so a row may be wrong in any other.
_ODD_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Aim(NamedTuple):
    """What a log is repaired for, beyond the release that writes its own format."""

    log_format: int | None = None  # That a later release writes.
    # Whether an event of an unfamiliar type is a plugin's, though a newer build could write it.
    marks_unfamiliar: bool = False
    may_be_newer: bool = False  # The build is none of the releases whose rules we know.

    @property
    def drops_unfamiliar(self) -> bool:
        """Only for a build that was named, and is known to refuse such a field or value."""
        return self.marks_unfamiliar and self.log_format is not None and not self.may_be_newer


class Patient:
    """A log under treatment. `path` is the original, or the latest copy made from it."""

    def __init__(self, log: Path, aim: Aim, drafts: Drafts, *, is_mere_copy: bool = False) -> None:
        """A mere copy is not scanned after a cure that leaves no fault, which halves its time."""
        self.path = log
        self.changes: list[Change] = []
        self.refused: list[Finding] = []
        self.renumbered_from: int | None = None
        self._drafts = drafts
        self._is_mere_copy = is_mere_copy
        self._old_seqs: list[Callable[[int], int]] = []
        self.home: Path | None = None  # The original's, which holds the images of every copy.
        self._examine()
        self.original = self._diagnosis
        self.home = self.original.reader.home
        self._compressed = storage.should_be_compressed(self.original.reader)
        self._aim = aim
        self._is_examined = True
        version = self.original.reader.header.version
        if aim.log_format is not None and aim.log_format < version:
            raise LabError(
                f"{log} has format v{version}, and that release reads only up to "
                f"v{aim.log_format}. A log cannot go back to an older format."
            )
        readers = readers_of(version)
        later = [name for name, writes in readers.items() if writes == aim.log_format]
        self._releases = {next(iter(readers)), *later}
        self._migrates = any(readers[name] > version for name in self._releases)

    def treat(self, first: Cure | None = None) -> None:
        """Apply every cure that helps. `refused` then says what still stands in the way."""
        try:
            if first:
                self._apply(first)
            if obstacle := self._unreadable():
                self.refused = [_explained(obstacle)]
                return
            for _ in range(_MAX_PASSES):
                if not (self._is_examined and any(map(self._apply, self._cures()))):
                    break
            self.refused = [self._in_old_seqs(_explained(found)) for found in self._obstacles()]
        except EventError as error:
            self._refuse(error.seq, f"This event {error.problem}.")
        except MemoryError:
            self._refuse(None, "A row is too large for the memory that this process may use.")
        except _ODD_SHAPE:
            self._refuse(
                None, "A row that must change is not UTF-8, or has a shape unknown to DSH."
            )

    @property
    def left(self) -> list[Finding]:
        cured: set[str] = set()
        if not self._is_examined:  # The diagnosis predates the last cure, which left no fault.
            cured = {*storage.CURED, *(each.code for each in self._diagnosis.refusals)}
        if self.original.message_faults:  # Those turns stay in the log, but their cause is gone.
            cured.add("failing-turns")
        found = (each for each in self._diagnosis.findings if each.code not in cured)
        return list(map(self._in_old_seqs, found))

    def is_refused_by(self, release: str) -> bool:
        return any(release in found.refused_by for found in self.left)

    def _examine(self) -> None:
        self._surface = SurfaceHistory()
        self._diagnosis = Diagnosis(self.path, watch=self._surface.feed, home=self.home)
        self._codes = {found.code for found in self._diagnosis.findings}

    def _refusals(self) -> list[Refusal]:
        return list(filter(self._matters, self._diagnosis.refusals))

    def _matters(self, refusal: Refusal) -> bool:
        if refusal.is_unfamiliar:
            return self._aim.drops_unfamiliar
        if refusal.code == "newer-event":  # The user's own build wrote it, and reads it.
            return self._aim.marks_unfamiliar and self._releases <= set(refusal.releases)
        if refusal.problem == "unfamiliar-type":
            return self._aim.marks_unfamiliar
        # Damage makes turns fail even where the log opens. A migration that does not refuse a bad
        # row in the last turn drops all from there on.
        is_harmful = SEVERITY[refusal.code] == "damage" or (self._migrates and not refusal.releases)
        return is_harmful or not self._releases.isdisjoint(refusal.releases)

    def _cures(self) -> Iterator[Cure]:
        """Those that may help, in the order in which they must be tried."""
        log = self._diagnosis.reader
        of_fields: list[Refusal] = []
        of_order: list[Refusal] = []
        calls = (call for step in self._diagnosis.pairing.poisoned for call in step.calls)
        moving = {call.late_result.seq for call in calls if call.late_result}  # Cured once moved.
        for refusal in self._refusals():
            if refusal.code not in _NOT_OF_ONE_EVENT and refusal.seq not in moving:
                is_of_field = refusal.path or refusal.code in OF_THE_TYPE
                (of_fields if is_of_field else of_order).append(refusal)
        if "empty-call-id" in self._codes or any(r.path[-1:] == ("name",) for r in of_fields):
            yield call_id_cure(log)
        if of_fields:
            yield field_cure(log, of_fields, migrates=self._migrates)
        if "lone-surrogate" in self._codes:
            yield surrogate_cure()
        faults = self._diagnosis.message_faults
        repeats = {each.seq or 0 for each in self._refusals() if each.code == "duplicate-call-id"}
        if repeats := repeats | {each.seq for each in faults if each.problem == "reused-call-id"}:
            yield repeated_id_cure(repeats, log.header.format)
        if self._diagnosis.pairing.poisoned:
            yield poison_cure(self._diagnosis, self._surface)
        if of_order:
            lacks_head = any(each.problem == "late-system-message" for each in of_order)
            yield nesting_cure(log, migrates=self._migrates, lacks_system_message=lacks_head)
            yield field_cure(log, of_order, migrates=self._migrates)
        if any(fault.problem == "inside-call" for fault in faults):
            yield order_cure(faults, log.header.version)
        if faults:
            yield content_cure(faults, log.header.format)
        if self._codes & storage.CURED.keys():
            yield Cure(
                iter, [], first_seq=log.event_count, needs_check=bool(self._diagnosis.refusals)
            )

    def _apply(self, cure: Cure) -> bool:
        """Write the next copy. False if that would change nothing."""
        copy = self._drafts.new_file()
        self._write(cure, copy)
        changes = [*storage.storage_changes(self._diagnosis), *cure.changes]
        if not changes:
            self._drafts.discard(copy)
            return False
        self.changes += [replace(change, seq=self._old_seq(change.seq)) for change in changes]
        self._drafts.discard(self.path)
        self.path = copy
        self._is_examined = (
            cure.needs_check or self._diagnosis.may_have_message_faults or not self._is_mere_copy
        )
        if cure.old_seq and cure.changes:
            first = min(change.seq or 0 for change in self.changes[-len(cure.changes) :])
            self.renumbered_from = min(first, self.renumbered_from or first)
        if self._is_examined:
            self._old_seqs += [cure.old_seq] if cure.old_seq else []
            self._examine()
        return True

    def _write(self, cure: Cure, copy: Path) -> None:
        diagnosis, log = self._diagnosis, self._diagnosis.reader

        def edit(blocks: Iterator[bytes]) -> Iterator[bytes]:
            return edited_from(cure.first_seq, cure.edit, storage.clean_blocks(diagnosis, blocks))

        # With two writers, a later frame may start at seq 0 too.
        can_skip = cure.first_seq and storage.has_sound_frames(diagnosis)
        with copy.open("wb") as file:
            rewrite_blocks(
                log,
                file,
                edit,
                header=cure.header,
                compressed=self._compressed,
                level=1,
                from_frame_at=frame_before(cure.first_seq, log) if can_skip else 0,
            )

    def _unreadable(self) -> Finding | None:
        if self._diagnosis.is_whole and "seq-break" not in self._codes:
            return storage.hidden_loss(self._diagnosis)
        return next(f for f in reversed(self._diagnosis.findings) if f.code in _STOP_READING)

    def _obstacles(self) -> list[Finding]:
        if not self._is_examined:
            return []
        codes = {each.finding_code for each in self._refusals()}
        found = self._diagnosis.findings
        return [each for each in found if each.code in codes or each.severity == "damage"]

    def _refuse(self, seq: int | None, problem: str) -> None:
        guessed = ("empty-call-id", "duplicate-call-id", "stale-reference")
        code = next((code for code in guessed if code in self._codes), "unreadable")
        self.refused = [finding(code, self._old_seq(seq), problem)]

    def _old_seq(self, seq: int | None) -> int | None:
        for old_seq in reversed(self._old_seqs):
            seq = None if seq is None else old_seq(seq)
        return seq

    def _in_old_seqs(self, found: Finding) -> Finding:
        return replace(found, seq=self._old_seq(found.seq))


def _explained(found: Finding) -> Finding:
    return replace(found, message=f"{found.message} {_WHY_NO_CURE.get(found.code, _NO_CURE)}")
