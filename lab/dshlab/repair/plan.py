"""From a diagnosis to the edits that mend it, or the reasons why none can."""

import json
from collections.abc import Collection
from itertools import islice

import msgspec

from dshlab.log.diagnosis import Diagnosis
from dshlab.log.diagnosis.findings import Finding, finding, quoted
from dshlab.repair import results
from dshlab.repair.renumbering import Event, row_seq
from dshlab.repair.seq_map import SeqMap
from dshlab.repair.slices import SurfaceHistory

_MENDS = {
    "header-frame": ("reframe-header", "Give the header a zstd frame of its own."),
    "byte-order-mark": ("drop-byte-order-mark", "Remove the byte order mark."),
    "empty-row": ("drop-empty-rows", "Remove the empty rows."),
    "no-final-newline": ("end-last-row", "End the last row with a newline."),
    "torn-tail": ("drop-torn-tail", "Drop the unfinished end, and keep every whole row before it."),
    "zero-tail": ("drop-zero-tail", "Drop the zeros after the last frame."),
    "bare-content": ("wrap-content", "Wrap each message's bare string in a text block."),
}
_REFUSALS = {
    "unreadable": "What the damaged part held cannot be known. Restore the file from a backup.",
    "seq-break": "Closing the break would mean inventing events or choosing between two histories.",
    "stale-reference": "What it should point at is a guess. Repair the log from before the edit.",
    "duplicate-call-id": "Which result belongs to which call is a guess.",
    "empty-call-id": "Which result belongs to which call is a guess.",
    "orphan-result": "Mending it would mean inventing a call or deleting a result.",
}


class Change(msgspec.Struct, frozen=True):
    kind: str
    seq: int | None  # In the log as it was.
    description: str
    call_id: str | None = None


def refusals(diagnosis: Diagnosis) -> list[Finding]:
    """The findings that rule out any repair, each with the reason added."""
    found = [*diagnosis.findings, *_hidden_losses(diagnosis)]
    return [
        msgspec.structs.replace(each, message=f"{each.message} {_REFUSALS[each.code]}")
        for each in found
        if each.code in _REFUSALS
    ]


class Plan:
    """Raises EventError where an edit has no single right form."""

    def __init__(self, diagnosis: Diagnosis, surface: SurfaceHistory, mark_ignorable: bool) -> None:
        self.diagnosis = diagnosis
        self.mended_codes = {*_MENDS, "dangling-tool-call"}
        self.changes = [
            Change(_MENDS[found.code][0], found.seq, _MENDS[found.code][1])
            for found in diagnosis.findings
            if found.code in _MENDS
        ]
        self.bare_content_seqs = set(diagnosis.pairing.bare_content_seqs)
        self.ignorable_seqs = set(diagnosis.compatibility.unknown_seqs if mark_ignorable else ())
        if self.ignorable_seqs:
            self.mended_codes.add("unknown-event")
            what = "Mark every event of an unknown type as ignorable."
            self.changes.append(Change("mark-ignorable", min(self.ignorable_seqs), what))

        steps = diagnosis.pairing.poisoned
        wanted = {seq for step in steps for seq in results.seqs_to_read(step)}
        lines = _lines_at(diagnosis, wanted)
        answers = [
            results.MissingResult(step, call, lines) for step in steps for call in step.calls
        ]
        self.seq_map = SeqMap([place for answer in answers for place in answer.placements()])
        self.inserts: dict[int, list[Event]] = {}  # By the old seq that they go before.
        self.slices = surface.changed_slices(self.seq_map, self._place(answers))
        if answers:
            what = "Renumber the events from here on, and every field that refers to one."
            self.changes.append(Change("renumber", min(self.inserts), what))
        what = "Make this compaction's slice hide a result exactly when it hides the call."
        self.changes += [Change("adjust-compaction", seq, what) for seq in self.slices]

    def _place(self, answers: list[results.MissingResult]) -> dict[int, int]:
        """Fill `inserts`, and return each result's announcing message, both by their new seqs."""
        log_format = self.diagnosis.reader.header.format
        seqs = iter(self.seq_map.placed_seqs)
        owners = {}
        for answer in answers:
            placed = list(answer.events(seqs, self.seq_map, log_format))
            late = answer.call.late_result
            if late and late.seq in self.bare_content_seqs:
                results.wrap_bare_content(placed[-1], log_format)
            self.inserts.setdefault(answer.step.results_before_seq, []).extend(placed)
            owners[placed[-1]["seq"]] = self.seq_map.new_seq(answer.call.message_seq)
            self.changes.append(_describe(answer))
        return owners


def _describe(answer: results.MissingResult) -> Change:
    call, seq = answer.call, answer.step.results_before_seq
    if call.late_result:
        what = f"Move the result of {quoted(call.id)} from seq {call.late_result.seq} into its step"
        if answer.adds_call:
            what += ", after a tool/call made from the call's block"
        elif call.call_seq is None:
            what += f", in the exact form of {results.NOT_STARTED.code}"
        return Change("move-result", seq, f"{what}.", call.id)
    outcome = results.NOT_STARTED if call.call_seq is None else results.OUTCOME_UNKNOWN
    return Change("insert-result", seq, f"Answer {quoted(call.id)} with {outcome.code}.", call.id)


def _lines_at(diagnosis: Diagnosis, seqs: Collection[int]) -> dict[int, bytes]:
    if not seqs:
        return {}
    rows = islice(diagnosis.reader.lines(), diagnosis.row_count)
    return {seq: line for line in rows if (seq := row_seq(line)) in seqs}


def _hidden_losses(diagnosis: Diagnosis) -> list[Finding]:
    """Damage that passes for a torn tail, though dropping it would drop whole rows."""
    reader = diagnosis.reader
    if any(found.code in _REFUSALS for found in diagnosis.findings):
        return []
    if reader.discarded and any(map(_is_json, islice(reader.lines(), diagnosis.row_count, None))):
        message = f"Whole rows lie in the damaged end, where {reader.discarded.cause}."
        return [finding("unreadable", reader.event_count, message)]
    return []


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return line.endswith(b"}")  # Whole, though damaged inside.
    return True
