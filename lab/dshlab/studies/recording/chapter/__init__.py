"""The chapter of a recording: the answer, one timeline, and the profiles of the worst stalls."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from dshlab.recorder.ledger import Ledger
from dshlab.report.document import Block, Bullets, Chapter, Drawing, Heading, Text
from dshlab.studies.blame.analysis.case import WAIT_NAMES
from dshlab.studies.blame.chapter import beyond_the_card, card
from dshlab.studies.blame.chapter.cpuprofile import cpuprofile
from dshlab.studies.blame.chapter.flame import flame_graph
from dshlab.studies.blame.chapter.palette import coloured, keys_of
from dshlab.studies.blame.chapter.tables import MEASURED
from dshlab.studies.recording.answer import answer
from dshlab.studies.recording.chapter import tables
from dshlab.studies.recording.chapter.timeline import timeline
from dshlab.studies.recording.records import RECORDING
from dshlab.studies.recording.stalls import FoundStall, find_stalls
from dshlab.text import duration

_PROFILE_FILES = {number: f"stall-{number}.cpuprofile" for number in range(1, 6)}


def chapter(directory: Path) -> Chapter | None:
    records = RECORDING.load(directory)
    if records is None or not records.rows:
        return None
    processes = records.rows
    blame, stalls = answer(processes), find_stalls(processes)
    colours = coloured(stall.plugin.package for stall in stalls if stall.plugin)
    findings = [*beyond_the_card(blame), *tables.findings(processes, blame)]
    files: dict[str, str | None] = dict.fromkeys(_PROFILE_FILES.values())
    for number, stall, ledger in _profiled(stalls):
        file = _PROFILE_FILES[number]
        if ledger.timeline.samples:
            files[file] = json.dumps(cpuprofile(ledger.timeline))
        findings += _profile(number, stall, ledger, colours, file if files[file] else None)
    return Chapter(
        title="Your running DSH",
        records=records,
        answers=[card("Did DSH keep you waiting?", blame)],
        lead=Drawing(
            "recording-timeline",
            timeline(processes, stalls, colours),
            "What happened when. Inside a turn, each part has its true length, but not its true "
            "place. What is too short to see is drawn wider.",
            MEASURED,
        ),
        findings=[*findings, Heading("Not covered"), Bullets(blame.not_covered)],
        method=[
            Text(
                "The recorder ran inside your own DSH. It timed imports, listeners and service "
                "calls, and sampled the stack. Time is charged to the plugin that ran, made the "
                "call or was waited for. The model's time, the tools' and yours are charged to no "
                "plugin. Nothing was run again without a plugin, so a cause is observed and not "
                "confirmed."
            ),
            tables.recorded_processes(processes),
        ],
        files=files,
    )


def _profiled(stalls: Sequence[FoundStall]) -> Iterator[tuple[int, FoundStall, Ledger]]:
    """Each kept profile once, with the number of the worst stall that it shows."""
    shown: set[int] = set()
    for number, stall in zip(_PROFILE_FILES, stalls, strict=False):
        charged_ms: Counter[Ledger] = Counter()
        for kept in filter(None, (stall.wait.timeline, *stall.wait.background)):
            ledger = Ledger(kept, stall.process.trace.plugins)
            own = (s for s in ledger.slices() if not stall.share or s.plugin == stall.share.key)
            charged_ms[ledger] = round(sum(piece.ms for piece in own))
        for ledger, ms in charged_ms.most_common(1):
            if ms and id(ledger.timeline) not in shown:
                shown.add(id(ledger.timeline))
                yield number, stall, ledger


def _profile(
    number: int, stall: FoundStall, ledger: Ledger, colours: dict[str, str], file: str | None
) -> Iterator[Block]:
    plugins = stall.process.trace.plugins
    who = stall.plugin.package if stall.plugin else tables.NO_PLUGIN
    yield Heading(f"Stall {number}: {who}, {WAIT_NAMES[stall.wait.kind]}")
    yield Drawing(
        f"recording-stall-{number}",
        flame_graph(ledger, keys_of(plugins, colours)),
        f"A flame graph of {duration(ledger.timeline.length_ms)}. The top row is who is charged, "
        "and each function hangs below its caller. Pale grey is DSH's own code."
        + (f" Chrome's developer tools and speedscope open `{file}`." if file else ""),
        MEASURED,
    )
