"""The health of one log, and the releases that refuse it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from zstandard import ZstdError

from dshlab.diagnosis import rules, storage, waits
from dshlab.diagnosis.attachments import AttachmentReader, is_known_to_take_images
from dshlab.diagnosis.checker import Checker
from dshlab.diagnosis.fields import header_refusals
from dshlab.diagnosis.findings import Finding, finding, with_releases
from dshlab.diagnosis.messages import MessageFault, message_faults, message_findings
from dshlab.diagnosis.overcounts import overcounts
from dshlab.diagnosis.poison import poison_finding
from dshlab.diagnosis.reading import TOO_DEEP
from dshlab.diagnosis.refusals import Refusal, releases_in, summed_up
from dshlab.diagnosis.rules.order import strict_releases
from dshlab.diagnosis.streaks import Streaks, is_shape_refusal
from dshlab.log.decoding import LONE_SURROGATE
from dshlab.log.errors import LogError, SeqGapError
from dshlab.log.surface import Surface
from dshlab.log.turns import Turn

_SURROGATE = (
    "A message that the model still sees holds half of a character (a lone surrogate). DSH opens "
    "the log, but the real API is reported to reject every request, even the one that compacts."
)


class Diagnosis:
    """Reads the log when it is made. Raises LogError only if there is no readable header.

    `watch` is given each batch of checked rows. A row's `type` tells its kind, and a row with a
    wrong field answers None for any field that it lacks. `home` is that of a copy's original.
    """

    def __init__(
        self,
        log: Path | str,
        watch: Callable[[list[Any]], object] | None = None,
        home: Path | None = None,
    ) -> None:
        self.reader = reader = AttachmentReader(log, home)
        self.findings: list[Finding] = []
        self._checker = checker = Checker(reader.header)
        self.pairing = checker.calls
        self.last_seq_of_unknown = checker.last_seq_of_unknown
        self._waits = waits.Waits(reader.header)
        self._streaks = Streaks()
        self._flagged_rows = 0
        self._surrogate_seqs: list[int] = []
        self.has_gap = False
        self.message_faults: list[MessageFault] = []
        self.has_strict_endpoint = False  # It rejects requests, and no lost result explains that.
        self.is_whole = self._read(*filter(None, [watch]))
        checker.finish(reader.event_count if self.is_whole else None)
        self.turns: list[Turn] = self._waits.tracer.turns()
        references = checker.references
        self.compacts_often = self._waits.compacts_often
        self.surface_nodes = len(references.surface) if references.surface_is_known else None
        self.refusals = self._refusals()  # One for each event and field at fault, in log order.
        self._conclude()

    @property
    def row_count(self) -> int:
        return self.reader.row_count

    @property
    def refused_by(self) -> list[str]:
        """Oldest first. A release too old to know the log's format is not among them."""
        refusing = {release for found in self.findings for release in found.refused_by}
        return [release for release in rules.RELEASES if release in refusing]

    @property
    def may_have_message_faults(self) -> bool:
        return bool(self.reader.attachment_ids) or is_shape_refusal(self._streaks.last_error)

    @property
    def may_send_images(self) -> bool:
        """Of a model that we do not know, only a failing turn suggests that it takes them."""
        names = (getattr(self._checker.route, key, None) for key in ("provider", "model"))
        return is_known_to_take_images(*names) or self._streaks.last_error is not None

    def _read(self, *watchers: Callable[[list[Any]], object]) -> bool:
        reader, is_whole = self.reader, False
        try:
            reader.fold(*watchers, self._feed)
        except RecursionError:
            self.findings.append(finding("unreadable", None, f"A row {TOO_DEEP}."))
        except LogError as error:
            self.findings.append(storage.stop_finding(reader, error))
            self.has_gap = isinstance(error, SeqGapError)
        else:
            self.findings += storage.ending_findings(reader)
            self.has_gap = isinstance(reader.discarded, SeqGapError)
            is_whole = True
        with suppress(ZstdError):  # A corrupt first frame is already reported.
            self.findings += storage.file_findings(reader)
        return is_whole

    def _feed(self, rows: list[Any]) -> None:
        if flagged := set(self.reader.lone_surrogate_seqs[self._flagged_rows :]):
            self._flagged_rows = len(self.reader.lone_surrogate_seqs)
            self._surrogate_seqs += [
                r.seq for r in rows if r.seq in flagged and _shows_surrogate(r)
            ]
        self._streaks.feed(self._waits.feed(rows))
        self._checker.feed(rows)

    def _refusals(self) -> list[Refusal]:
        of_header = header_refusals(self.reader.header_line, self.reader.header.version)
        found = [*of_header, *self._checker.refusals]
        found.sort(key=lambda refusal: -1 if refusal.seq is None else refusal.seq)
        return self._less_the_dropped_tail(found)

    def _less_the_dropped_tail(self, refusals: list[Refusal]) -> list[Refusal]:
        """A release that drops the log's end at a bad row never sees the faults in that end."""
        version, last_end_seq = self.reader.header.version, self._checker.last_turn_end_seq
        for refusal in refusals:
            if refusal.seq is not None and rules.starts_dropped_tail(
                refusal, version, last_end_seq
            ):
                at = next(at for at, each in enumerate(refusals) if each.seq == refusal.seq)
                droppers = storage.tail_droppers(self.reader)
                return refusals[:at] + [
                    msgspec.structs.replace(
                        each, releases=tuple(r for r in each.releases if r not in droppers)
                    )
                    for each in refusals[at:]
                ]
        return refusals

    def _conclude(self) -> None:
        checker, version = self._checker, self.reader.header.version
        references, calls = checker.references, checker.calls
        surface = references.surface if references.surface_is_known else None
        others = (each for each in self.refusals if each.code != "dangling-tool-call")
        self.findings += summed_up(others, version)
        poisoned = [poison_finding(step, surface) for step in calls.poisoned]
        strict = releases_in(strict_releases, version)
        self.findings += [with_releases(found, strict, version) for found in poisoned]
        if seen := [seq for seq in self._surrogate_seqs if seq in references.surface]:
            self.findings.append(finding("lone-surrogate", seen[0], _SURROGATE))
            self.findings[-1].count = len(seen)
        self.findings += self._waits.findings(self.turns)
        if self.is_whole:
            self.findings += overcounts(self.reader, references.claims)
            is_poisoned = not all(each.triage and each.triage.compacted_away for each in poisoned)
            is_repaired = self._streaks.began_with_any(calls.recovered_seqs)
            if surface is not None and self.may_have_message_faults:
                last_recovered_seq = max(calls.recovered_seqs, default=-1)
                is_recovered = last_recovered_seq > self._streaks.end_before_streak
                self._examine_messages(surface, lost_a_result=is_poisoned or is_recovered)
            if not is_poisoned:
                self.findings += self._streaks.failing_turns(self.findings, is_repaired=is_repaired)
            self.findings += self._streaks.failing_compaction()
            if start := checker.turn_start:
                self.findings.append(waits.open_turn_finding(start, [*calls.waiting], self.turns))
        self.findings.sort(key=lambda found: -1 if found.seq is None else found.seq)

    def _examine_messages(self, surface: Surface, *, lost_a_result: bool) -> None:
        is_rejected = is_shape_refusal(self._streaks.last_error)
        self.has_strict_endpoint = is_rejected and not lost_a_result
        gone_ids = self.reader.ids_without_image() if self.may_send_images else set()
        if is_rejected or gone_ids:
            last_good_seq = self._streaks.end_before_streak
            from_seq = last_good_seq + 1 if lost_a_result and not gone_ids else 0
            lines = self.reader.lines_again(from_seq)
            faults = message_faults(lines, surface, gone_ids, is_rejected=is_rejected)
            if lost_a_result:  # That explains the rejections, so it takes more to blame a shape.
                faults = [each for each in faults if each.is_new(last_good_seq)]
            self.message_faults = faults
            self.findings += message_findings(faults)


def _shows_surrogate(row: Any) -> bool:
    """Streaming may split a pair between two chunks, so only the finished message counts."""
    if row.type not in rules.SURFACE_TYPES:
        return False
    message = row.data if row.type == "user/message" else getattr(row.data, "message", None)
    content = message.get("content") if isinstance(message, dict) else None
    return LONE_SURROGATE.encode() in msgspec.json.encode(content)
