"""From the journals of a recording to its records."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

import psutil
from msgspec.structs import replace as amend

from dshlab.recorder.journal import Recording
from dshlab.recorder.live import journals_in, live_trace
from dshlab.recorder.trace import Wait
from dshlab.studies.blame.measuring.switches import switch_for
from dshlab.studies.recording.folder import JOURNAL
from dshlab.studies.recording.records import MemoryReading, ObservedProcess
from dshlab.studies.recording.stalls import find_stalls

PROFILED_STALLS = 5  # Of each process.
_SAME_START_S = 5


def read_processes(folder: Path) -> Iterator[tuple[ObservedProcess, Path | None]]:
    """Each with the folder of its profile, which records do not hold."""
    for journal in journals_in(folder / JOURNAL):
        [facts] = journal.notes["process"]
        profile = (
            Path(url2pathname(urlsplit(facts["profile"]).path)) if "profile" in facts else None
        )
        process = ObservedProcess(
            started_epoch_ms=facts["epoch_ms"],
            length_ms=round(journal.last_ms, 3),
            state=_state(journal),
            profile=profile.name if profile else None,
            trace=live_trace(journal),
            memory=[
                MemoryReading(round(note["at_ms"]), note["rss_mib"], note.get("used_mib"))
                for note in journal.notes["memory"]
            ],
            instruments_off=tuple(journal.instruments_off),
        )
        yield _for_its_stalls(process, profile), profile


def _for_its_stalls(process: ObservedProcess, profile: Path | None) -> ObservedProcess:
    stalls = find_stalls([process])
    worst = {id(stall.wait) for stall in stalls[:PROFILED_STALLS]}
    waits = [_with_one_timeline(wait, id(wait) in worst) for wait in process.trace.waits]
    culprits = {stall.plugin for stall in stalls if stall.plugin}
    switches = {
        plugin.key: switch
        for plugin in culprits
        if profile and profile.is_dir() and (switch := switch_for(profile, plugin, ()))
    }
    return amend(process, trace=amend(process.trace, waits=waits), switches=switches)


def _with_one_timeline(wait: Wait, is_kept: bool) -> Wait:
    """The stretch that shows most of a stall: the wait itself, or the longest of what followed."""
    if is_kept and wait.background_ms > wait.ms:
        longest = max(wait.background, key=lambda timeline: timeline.length_ms)
        return amend(wait, timeline=None, background=[longest])
    return amend(wait, timeline=wait.timeline if is_kept else None, background=[])


def _state(journal: Recording) -> Literal["ended", "running", "killed"]:
    if journal.notes["ended"]:
        return "ended"
    [facts] = journal.notes["process"]
    with suppress(psutil.Error):
        process = psutil.Process(facts["pid"])
        is_it = abs(process.create_time() - facts["epoch_ms"] / 1000) < _SAME_START_S
        if is_it and process.status() != psutil.STATUS_ZOMBIE:
            return "running"
    return "killed"
