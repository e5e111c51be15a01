"""A compaction that needs no model: a fixed note takes the place of all but the last turns."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

from dshlab.diagnosis.calls import PoisonedStep
from dshlab.diagnosis.examination import Diagnosis
from dshlab.log import events
from dshlab.log.compactions import compaction_events
from dshlab.log.decoding import decode_raw
from dshlab.log.errors import LogError
from dshlab.log.reader import LogReader
from dshlab.log.rewriter import Event, encode_row
from dshlab.meter import TokenMeter, attachments
from dshlab.repair.cures import Cure
from dshlab.repair.cures.nesting import nesting_cure
from dshlab.repair.curing import Patient
from dshlab.repair.outcome import Change, Compacted
from dshlab.repair.results import MissingResult
from dshlab.repair.seq_map import SeqMap
from dshlab.text import count as counted

NOTE = (
    "The earlier part of this conversation was taken out to free space, and there is no summary "
    "of it. Files and other work from that part may still exist. If you need something from it, "
    "look in the workspace or ask the user."
)
NOTE_ID_PREFIX = "dshlab-keep-turns-"
_AUTHOR = {"provider": "dshlab", "model": "keep-turns"}


def keep_last_turns(patient: Patient, turns: int) -> Compacted | None:
    """Compact a log that is cured already. None if the model sees no more than those turns.

    The token counts are estimates until the next reply, and a migration can change them a little.
    """
    home = attachments.home_of(patient.original.reader.path)
    try:
        end = _LogEnd(patient.path, home)
    except LogError:  # Older releases open a log whose steps are unsound, but cannot meter it.
        log = LogReader(patient.path)
        patient.treat(nesting_cure(log, migrates=False, lacks_system_message=False))
        if patient.refused:
            return None
        end = _LogEnd(patient.path, home)
    seqs = end.nodes_before_last(turns)
    if seqs in ([], [end.note_seq]):
        return None
    hidden = list(zip(seqs, end.meter.estimates(seqs[0], seqs[-1]), strict=True))
    changes = []
    if end.added:
        what = "Close what was still running when DSH stopped, as DSH itself would."
        changes.append(Change("close-open-end", end.reader.event_count - 1, what))
    tokens_before = end.meter.measure().total_tokens
    log_format, name = end.reader.header.format, f"{NOTE_ID_PREFIX}{end.seq}"
    for event in compaction_events(
        log_format, end.seq, end.time_ms, name=name, text=NOTE, hidden=hidden, author=_AUTHOR
    ):
        end.add(event)
    compacted = Compacted(turns, len(hidden), tokens_before, end.meter.measure().total_tokens)
    changes.append(Change("keep-turns", None, _describe(compacted)))

    def append(blocks: Iterator[bytes]) -> Iterator[bytes]:
        return chain(blocks, end.added)

    patient.treat(Cure(append, changes, first_seq=end.reader.event_count))
    return compacted


def _describe(compacted: Compacted) -> str:
    before, after = compacted.tokens_before, compacted.tokens_after
    turns = compacted.kept_turns
    kept = {0: "no earlier turn", 1: "the last turn"}.get(turns, f"the last {turns:,} turns")
    return (
        f"Hide {counted(compacted.hidden_messages, 'message')} from the model, with no summary. "
        f"It then sees a short note and {kept}. "
        f"The context goes from {before:,} to {after:,} tokens, which frees "
        f"{max(0, before - after):,}. Every event stays in the log."
    )


class _LogEnd:
    """A log's last state, once `added` has closed what a stopped DSH left open."""

    def __init__(self, log: Path, home: Path | None) -> None:
        self.reader = LogReader(log)
        self.meter = TokenMeter(self.reader.header.version, home)
        self.added: list[bytes] = []
        self.seq = self.time_ms = 0
        self.note_seq: int | None = None
        self._turns = 0
        self._turn_of: dict[int, int] = {}  # By node, counted from 1.
        self._system_seqs: set[int] = set()
        self._open_turn: events.TurnRef | None = None
        self._open_step: events.StepRef | None = None
        self._is_compacting = False
        self.reader.fold(self._feed)
        self._close()

    def add(self, event: Event) -> None:
        self.added.append(encode_row(event))
        self._feed([self.reader.decode_line(self.added[-1])[0]])

    def nodes_before_last(self, turns: int) -> list[int]:
        """Turns that the model does not see are not counted. A result is in its call's turn."""
        seqs = [seq for seq, _ in self.meter.nodes()]
        if seqs and seqs[0] in self._system_seqs:
            del seqs[0]
        turn_of = {seq: min(self._turn_of[seq], self._turns) for seq in seqs}
        kept = set(sorted(set(turn_of.values()), reverse=True)[:turns])
        return [seq for seq in seqs if turn_of[seq] not in kept]

    def _feed(self, rows: list[events.Row]) -> None:
        self.meter.fold(rows)
        for row in rows:
            self.seq, self.time_ms = events.next_seq(row), row.time
            if isinstance(row, events.SurfaceEvent):
                self._place(row)
            elif isinstance(row, events.TurnStart):
                self._open_turn, self._turns = row.data, self._turns + 1
            elif isinstance(row, events.TurnEnd):
                self._open_turn = None
            elif isinstance(row, events.StepStart):
                self._open_step = row.data
            elif isinstance(row, events.StepEnd):
                self._open_step = None
            elif isinstance(row, events.CompactionStart | events.CompactionEnd | events.EndSeed):
                self._is_compacting = isinstance(row, events.CompactionStart)
            elif isinstance(row, events.CompactionSummary):
                is_ours = decode_raw(row.data).get("provider") == _AUTHOR["provider"]
                self.note_seq = row.seq + 1 if is_ours else None

    def _place(self, row: events.SurfaceEvent) -> None:
        """A message between turns goes with the next. A replacement goes where its range began."""
        turn, replace = self._turns + (self._open_turn is None), row.surface_op
        if isinstance(replace, events.Replace):
            turn = self._turn_of[replace.start_seq or replace.start or 0]
        self._turn_of[row.seq] = turn
        if isinstance(row, events.SystemMessage):
            self._system_seqs.add(row.seq)

    def _close(self) -> None:
        if step := self._open_step:
            calls = list(Diagnosis(self.reader.path).pairing.waiting.values())
            unanswered, seqs = PoisonedStep(calls, self.seq, self.time_ms), count(self.seq)
            for call in calls:
                result = MissingResult(unanswered, call, {})
                self.add(*result.events(seqs, SeqMap([]), self.reader.header.format))
            self._add_new("step/end", turn=step.turn, step=step.step)
        if turn := self._open_turn:
            self._add_new("turn/end", turn=turn.turn, reason={"kind": "interrupted"})
        if self._is_compacting:  # The mark of a reload ends a compaction whose process died.
            self._add_new("session/end-seed")

    def _add_new(self, event_type: str, **data: object) -> None:
        self.add({"type": event_type, "seq": self.seq, "time": self.time_ms, "data": data})
