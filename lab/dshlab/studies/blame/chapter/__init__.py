"""The chapter of `blame`: the verdict, what to do, and one timeline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from dshlab.recorder.ledger import Ledger
from dshlab.report.document import Answer, Block, Bullets, Chapter, Code, Drawing, Heading, Text
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.result import Blame, answer
from dshlab.studies.blame.analysis.words import WAIT_WORDS
from dshlab.studies.blame.chapter import tables
from dshlab.studies.blame.chapter.cpuprofile import cpuprofile
from dshlab.studies.blame.chapter.flame import flame_graph
from dshlab.studies.blame.chapter.palette import keys_for
from dshlab.studies.blame.chapter.timeline import timeline
from dshlab.studies.blame.records import BLAME, WAITS
from dshlab.text import listed

_VERDICTS: dict[str, tuple[str, Literal["good", "bad", "neutral"]]] = {
    "clear": ("No", "good"),
    "slow": ("Yes", "bad"),
    "hangs": ("It hangs", "bad"),
    "fails": ("It fails", "bad"),
    "inconclusive": ("Not sure", "neutral"),
}


def chapter(directory: Path) -> Chapter | None:
    records = BLAME.load(directory)
    if records is None or not records.rows:
        return None
    case = BlameCase(records.settings, records.rows)
    blame = answer(case)
    lead = Drawing(
        "blame-timeline",
        timeline(case.headline_run.trace, keys_for(case)),
        "Who DSH was running or waiting for. The bars follow each other on one time axis."
        + " This is the run in which no server answered." * (case.headline_run is not case.first),
        tables.MEASURED,
    )
    return Chapter(
        title=f"What slows session {blame.session_id}",
        records=records,
        answers=[card("Is DSH slow with this session?", blame)],
        lead=lead,
        findings=[*beyond_the_card(blame), *_findings(case, blame)],
        method=list(_method(case, blame)),
        files={f"{state}.cpuprofile": _cpuprofile(case, state) for state in WAITS},
    )


def card(question: str, blame: Blame) -> Answer:
    verdict, tone = _VERDICTS[blame.verdict]
    instruction, code = blame.patch_instruction, blame.patch
    if blame.edits:
        instruction, code = blame.edits[0].instruction, blame.edits[0].switch.text
    return Answer(
        question=question,
        verdict=verdict,
        text=" ".join(filter(None, (blame.summary, blame.proof, blame.preface))),
        tone=tone,
        action=" ".join(filter(None, (*blame.advice[:1], instruction))) or None,
        code=code,
    )


def beyond_the_card(blame: Blame) -> Iterator[Block]:
    for edit in blame.edits[1:]:
        yield Text(f"Then, to disable {listed(edit.packages)}: {edit.instruction}")
        yield Code(edit.switch.text)
    if sentences := [s for s in (*blame.explanation, *blame.advice[1:]) if s != blame.proof]:
        yield Bullets(sentences)


def _findings(case: BlameCase, blame: Blame) -> Iterator[Block]:
    for wait in blame.waits:
        if wait.running and wait.running.stack:
            yield Text("The stack when DSH was stopped, innermost first:")
            yield Code("\n".join(wait.running.stack))
    yield from tables.overview(case, blame)
    yield Heading("Not covered")
    yield Bullets(blame.not_covered)


def _method(case: BlameCase, blame: Blame) -> Iterator[Block]:
    settings = case.settings
    size = f" ({blame.seq:,} seq, {blame.surface_nodes:,} surface nodes)" if blame.seq else ""
    profile = f", with the plugins of profile `{settings.profile}`" if settings.profile else ""
    yield Text(
        f"A copy of the log{size} was opened in {blame.build}{profile}, in a private home with a "
        "mock model. Imports, `apply` and listeners were timed, and the stack was sampled every "
        f"{settings.sample_interval_ms:g} ms. A sample is charged to the innermost plugin on its "
        "stack that is not stock, or else to the one that DSH was waiting for. Each figure is from "
        "one run, so small differences are noise."
    )
    waits = case.first.waits
    shown = waits.get(case.worst.state if case.worst else "cold") or [*waits.values()][-1]
    traces = filter(
        None,
        (shown.timeline, *(shown.background if shown.background_ms > shown.ms else ())),
    )
    if trace := max(traces, key=lambda one: one.length_ms, default=None):
        yield Drawing(
            "blame-flame-graph",
            flame_graph(Ledger(trace, case.first.trace.plugins), keys_for(case)),
            f"A flame graph of {WAIT_WORDS[shown.kind]}. The top row is who is charged, and each "
            "function hangs below its caller. Pale grey is DSH's own code. Point at a box for its "
            "file and time.",
            tables.MEASURED,
        )
    yield from tables.details(case, blame)
    if settings.adaptations:
        yield Text("How the copy differs from the original:")
        yield Bullets(settings.adaptations)


def _cpuprofile(case: BlameCase, state: str) -> str | None:
    trace = next((w.timeline for w in case.first.waits.values() if w.kind == state), None)
    return json.dumps(cpuprofile(trace)) if trace and trace.samples else None
