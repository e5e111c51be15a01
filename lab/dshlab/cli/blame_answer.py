"""An answer of `blame` or `record` on the terminal: short, and each part as soon as it is known."""

from collections.abc import Iterator, Sequence

from dshlab.cli.output import ANSWER_WORDS, say_lines
from dshlab.studies.blame.analysis.result import Blame
from dshlab.text import printable

_OPENINGS = {
    "clear": "Clear",
    "slow": "Slow",
    "hangs": "Hangs",
    "fails": "Fails",
    "inconclusive": "Not sure",
}
_SENTENCE_WORDS = 36  # Only an error's text, or a long list of names, makes one longer.
_LEAD_WORDS = 24  # For the cause and the proof.
_REMEDY_WORDS = 26  # Kept free for the remedies that are still being tried.
_REPORT_WORDS = 6  # Its path may hold spaces.
_MORE_EDITS = "The report has the edits that disable the rest."


class AnswerPrinter:
    """Each method prints what the earlier ones have not, so any but the last may be skipped."""

    def __init__(self) -> None:
        self._words_left = ANSWER_WORDS - _REPORT_WORDS
        self._has_verdict = False
        self._advice: Sequence[str] | None = None  # As it was before the remedies.

    def verdict(self, blame: Blame) -> None:
        if self._has_verdict:
            return
        self._has_verdict = True
        lead = filter(None, (blame.cause and f"Cause: {blame.cause}", blame.proof))
        summary = _clipped(f"{_OPENINGS[blame.verdict]}: {blame.summary}")
        self._say([summary, *(_clipped(line, _LEAD_WORDS) for line in lead)])

    def findings(self, blame: Blame, *, before_remedies: bool = True) -> None:
        """What to do and what was not measured come first in the budget, and then the evidence."""
        if self._advice is not None:
            return
        self.verdict(blame)
        self._advice = blame.advice
        room = self._words_left - _REMEDY_WORDS * before_remedies
        steps = [*map(_clipped, blame.advice[:1])]
        unmeasured = _clipped(blame.unmeasured, _LEAD_WORDS)
        room -= _words([*steps, unmeasured])
        edits = list(_edits(blame))
        if _words(edits) > room:
            edits = [*_fitting(edits, room - _words([_MORE_EDITS])), _MORE_EDITS]
        room -= _words(edits)
        facts = [_clipped(fact) for fact in blame.explanation if fact != blame.proof]
        folder = [f"Its folder: {blame.folder}"] * bool(blame.folder)
        preface = [blame.preface] if blame.preface else []
        shown: set[str] = set()
        for lines in (facts[:1], folder, blame.advice[1:], preface, facts[1:]):
            fitting = _fitting(lines, room)
            shown.update(fitting)
            room -= _words(fitting)
        evidence = [line for line in (*facts[:1], *folder, *facts[1:], *preface) if line in shown]
        steps += [line for edit in edits for line in edit.splitlines()]
        steps += [line for line in blame.advice[1:] if line in shown]
        self._say([*evidence, unmeasured, *[""] * bool(steps), *steps])

    def whole(self, blame: Blame) -> None:
        self.findings(blame, before_remedies=False)
        remedies = [line for line in blame.advice if line not in (self._advice or ())]
        report = [f"Report: {blame.report}"] * bool(blame.report)
        if lines := [*_fitting(remedies, self._words_left), *report]:
            self._say(["", *lines])

    def _say(self, lines: Sequence[str]) -> None:
        self._words_left -= _words(lines)
        say_lines(lines)


def _edits(blame: Blame) -> Iterator[str]:
    """Each with its text, on the lines after the first."""
    for edit in blame.edits:
        whom = "it" if len(edit.packages) == 1 else "them"
        whom = whom if len(blame.edits) == 1 else ", ".join(edit.packages)
        yield f"To disable {whom}: {printable(edit.instruction)}\n{edit.switch.text}"


def _words(lines: Sequence[str]) -> int:
    return sum(len(line.split()) for line in lines)


def _fitting(lines: Sequence[str], room: int) -> list[str]:
    """The first few, since a sentence may build on the one before it."""
    return [line for at, line in enumerate(lines, 1) if _words(lines[:at]) <= room]


def _clipped(sentence: str, most: int = _SENTENCE_WORDS) -> str:
    words = sentence.split()
    return sentence if len(words) <= most else f"{' '.join(words[:most])}..."
