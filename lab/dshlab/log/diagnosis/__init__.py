"""The health of one log, found in a single pass."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from zstandard import ZstdError

from dshlab.log.diagnosis import storage, waits
from dshlab.log.diagnosis.compatibility import STALE_CAUSE, Compatibility, without_chunks
from dshlab.log.diagnosis.findings import Finding, Repeats, finding
from dshlab.log.diagnosis.pairing import Pairing
from dshlab.log.diagnosis.poison import poison_finding
from dshlab.log.errors import EventError, LogError
from dshlab.log.events import EndSeed, Row
from dshlab.log.turns import Turn, TurnTracer


class Diagnosis:
    """Reads the log when it is made. Raises LogError only if there is no readable header.

    `observe` is given each batch too, less its chunks.
    """

    def __init__(self, log: Path | str, observe: Callable[[list[Row]], None] | None = None) -> None:
        self.reader = reader = storage.WatchfulReader(log)
        self.row_count = 0
        self.findings: list[Finding] = []
        self._repeats = Repeats()
        self.pairing = Pairing(self._repeats)
        self.compatibility = Compatibility(reader, self._repeats)
        self._tracer = TurnTracer(reader.header)
        self._surface_is_known = True
        self._reloads: list[EndSeed] = []
        self._observe = observe
        try:
            reader.fold(self._feed)
        except LogError as error:
            self.findings.append(storage.error_finding(error))
            is_whole = False
        else:
            self.findings += storage.ending_findings(reader)
            is_whole = True
        with suppress(ZstdError):  # A corrupt first frame is already reported.
            self.findings += storage.file_findings(reader)
        self.turns: list[Turn] = self._tracer.turns()
        self.surface_nodes = len(self._tracer.surface) if self._surface_is_known else None
        self._conclude(is_whole=is_whole)

    def _feed(self, rows: list[Row]) -> None:
        self.row_count += len(rows)
        if self.reader.header.format.chunks_are_events:
            rows = without_chunks(rows)
        self.pairing.feed(rows)
        self.compatibility.feed(rows)
        self._reloads += [row for row in rows if type(row) is EndSeed]
        if self._observe:
            self._observe(rows)
        if self._surface_is_known:
            try:
                self._tracer.feed(rows)
            except EventError as error:
                self._surface_is_known = False
                message = f"This event {error.problem}. The harness refuses the log. {STALE_CAUSE}"
                self.findings.append(finding("stale-reference", error.seq, message))

    def _conclude(self, *, is_whole: bool) -> None:
        self.compatibility.finish(self._tracer.surface)
        self.findings += self._repeats.findings()
        if self.pairing.poisoned:
            surface = set(self._tracer.surface) if self._surface_is_known else None
            self.findings += [poison_finding(step, surface) for step in self.pairing.poisoned]
        self.findings += waits.wait_findings(self.turns, self._reloads)
        if is_whole:
            self.findings += waits.open_turn_findings(self.pairing, self.turns)
        self.findings.sort(key=lambda found: -1 if found.seq is None else found.seq)
