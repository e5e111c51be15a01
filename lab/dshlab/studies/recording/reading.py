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
from dshlab.recorder.timeline import Timeline
from dshlab.recorder.trace import Wait
from dshlab.studies.blame.measuring.switches import switch_for
from dshlab.studies.recording.folder import JOURNAL
from dshlab.studies.recording.records import MemoryReading, ObservedProcess
from dshlab.studies.recording.stalls import find_stalls

PROFILED_STALLS = 5
_MOST_ENTRIES = 10_000  # Of each kind, in a timeline that is kept.
_LEAST_KEPT_MS = 2  # Of a share.
_SAME_START_S = 5


def read_processes(folder: Path) -> Iterator[tuple[ObservedProcess, Path | None]]:
    """Each with the folder of its profile, which records do not hold."""
    read = list(_whole_processes(folder))
    worst = find_stalls([process for process, _ in read])[:PROFILED_STALLS]
    kept = {id(stall.wait) for stall in worst}
    for process, profile in read:
        waits = [_profiled(w) if id(w) in kept else _brief(w) for w in process.trace.waits]
        trace = amend(process.trace, waits=waits)
        is_profiled = any(stall.process is process for stall in worst)
        yield amend(process, trace=trace if is_profiled else trace.in_brief()), profile


def _whole_processes(folder: Path) -> Iterator[tuple[ObservedProcess, Path | None]]:
    for journal in journals_in(folder / JOURNAL):
        [facts] = journal.notes["process"]
        profile = (
            Path(url2pathname(urlsplit(facts["profile"]).path)) if "profile" in facts else None
        )
        process = ObservedProcess(
            started_epoch_ms=round(facts["epoch_ms"], 3),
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
        yield _with_switches(process, profile), profile


def _with_switches(process: ObservedProcess, profile: Path | None) -> ObservedProcess:
    culprits = {stall.plugin for stall in find_stalls([process]) if stall.plugin}
    switches = {
        plugin.key: switch
        for plugin in culprits
        if profile and profile.is_dir() and (switch := switch_for(profile, plugin, ()))
    }
    return amend(process, switches=switches)


def _profiled(wait: Wait) -> Wait:
    """With the stretches that show most of a stall: the wait, and the longest of what followed."""
    longest = sorted(wait.background, key=lambda timeline: timeline.length_ms)[-1:]
    timeline = wait.timeline and _beginning(wait.timeline)
    return amend(wait, timeline=timeline, background=list(map(_beginning, longest)))


def _beginning(timeline: Timeline) -> Timeline:
    """A stall of hours must not double the size of the recording."""
    past = slice(_MOST_ENTRIES, _MOST_ENTRIES + 1)
    ends_ms = [hold.start_ms for hold in timeline.holds[past]]
    ends_ms += [call.start_ms for call in timeline.calls[past]]
    ends_ms += [sample.at_ms for sample in timeline.samples[past]]
    end_ms = min([timeline.length_ms, *ends_ms])
    return amend(
        timeline,
        length_ms=end_ms,
        holds=[hold for hold in timeline.holds if hold.start_ms <= end_ms],
        calls=[call for call in timeline.calls if call.start_ms <= end_ms],
        samples=[sample for sample in timeline.samples if sample.at_ms <= end_ms],
        rss_mib=[level for level in timeline.rss_mib if level[0] <= end_ms],
    )


def _brief(wait: Wait) -> Wait:
    shares = tuple(share for share in wait.foreign if share.charged_ms >= _LEAST_KEPT_MS)
    return amend(wait, timeline=None, background=[], shares=shares)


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
