"""Checking that a plugin's cost does not grow with the session."""

import json
import math
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

from dshlab.harness import Plugin, Setup
from dshlab.harness.builds.choosing import build_of
from dshlab.harness.builds.releases import NEWEST
from dshlab.log.errors import LabError
from dshlab.records.folder import refuse_to_overwrite, results_folder
from dshlab.scratch import scratch_folder
from dshlab.studies.blame.chapter.cpuprofile import cpuprofile
from dshlab.studies.growth.analysis.costs import WAITS
from dshlab.studies.growth.analysis.result import GrowthCheck, analyse_growth
from dshlab.studies.growth.measuring import SweepRunner
from dshlab.studies.growth.records import BASE, GROWTH, GrowthSettings, SessionSize
from dshlab.studies.reporting import build_report

DEFAULT_BUDGET_MS = 100.0
DEFAULT_MAX_SEQ = 100_000  # The longest of upstream's 1,650 sessions has 84,467 events.
DEFAULT_TIME_LIMIT_S = 120.0
_MAX_SEQ_RANGE = (800, 2_000_000)
_PROFILE = "profiles/growth.cpuprofile"  # Apart from those of `blame`, which may share the folder.
_STEP = 5  # So a quadratic cost within the budget is at most 25 budgets at the next size.
_SEQ_PER_NODE = 25
_MAX_NODES = 4_000  # More would near the context window, where stock compacts.
_CAUSE_CHARS = 300  # So that it fits in the answer, which is the only place that has it.
_CLOSING_SHARE = 0.12  # Of the time limit, kept for a run that is late and for the report.


def growth(
    plugin: Plugin | Path | str,
    out: Path | str | None = None,
    *,
    against: Plugin | Path | str | None = None,
    setup: Setup | None = None,
    budget_ms: float = DEFAULT_BUDGET_MS,
    max_seq: int = DEFAULT_MAX_SEQ,
    time_limit_s: float = DEFAULT_TIME_LIMIT_S,
) -> GrowthCheck:
    """Run the plugin on ever larger generated sessions, and see how its own cost grows.

    `setup` chooses the harness; by default the newest release. The time limit does not cover
    downloading it. With `against`, an older version, it fails if the plugin is slower than that.
    """
    plugin = plugin if isinstance(plugin, Plugin) else Plugin(Path(plugin))
    if against is not None and not isinstance(against, Plugin):
        against = Plugin(Path(against), plugin.config)
    setup = setup or Setup()
    if setup.plugins or setup.profile:
        raise LabError("`growth` compares one plugin with stock DSH, so `setup` can add no others.")
    if not (0 < budget_ms < math.inf and 0 < time_limit_s < math.inf):
        raise LabError("The budget and the time limit must be positive numbers.")
    sizes = sizes_up_to(max_seq)
    if against:
        sizes = sizes[-1:]
    if setup.release is None and setup.dsh is None:
        setup = replace(setup, release=NEWEST.version)
    build = build_of(setup)
    settings = GrowthSettings(
        plugin=plugin.path.name,
        release=build.version,
        build=build.label,
        log_format=build.release.log_format,
        budget_ms=budget_ms,
        sizes=sizes,
        time_limit_s=time_limit_s * (1 - _CLOSING_SHARE),
        against=against.path.name if against else None,
        web=setup.web,
    )
    with results_folder(out, "growth") as folder:
        profile = folder / _PROFILE
        if profile.exists() and not GROWTH.path(folder).exists():
            raise refuse_to_overwrite(profile)
        build.command(stock_node=True)  # Any download comes before the clock starts.
        with scratch_folder() as scratch, GROWTH.create(folder, settings) as save:
            without = replace(setup, plugins=(against,) if against else ())
            runner = SweepRunner(settings, replace(setup, plugins=(plugin,)), without, scratch)
            runner.run(save)
        check = analyse_growth(settings, runner.runs, plugin.path)
        if cause := runner.causes.get(check.problem or ""):
            check.notes = (f"The error was: {shorten(cause, _CAUSE_CHARS)}", *check.notes)
        check.cpuprofile = _save_profile(runner, check, profile)
        check.report = build_report(folder).html
    return check


def _save_profile(runner: SweepRunner, check: GrowthCheck, path: Path) -> Path | None:
    """Of the wait that the answer is about. The records are too brief to hold it."""
    path.unlink(missing_ok=True)
    size = SessionSize(check.seq, check.surface_nodes)
    kinds = WAITS[check.wait] if check.wait else ()
    if not (found := [t for kind in kinds if (t := runner.timelines.get((size, kind)))]):
        return None
    path.parent.mkdir(exist_ok=True)
    timeline = max(found, key=lambda timeline: timeline.length_ms)
    path.write_text(json.dumps(cpuprofile(timeline)), encoding="utf-8")
    return path


def sizes_up_to(max_seq: int) -> tuple[SessionSize, ...]:
    least, most = _MAX_SEQ_RANGE
    if not least <= max_seq <= most:
        raise LabError(f"The largest session must have from {least:,} to {most:,} seq.")
    size, sizes = SessionSize(max_seq, min(max_seq // _SEQ_PER_NODE, _MAX_NODES)), []
    while size.seq >= least:
        sizes.append(size)
        seq = size.seq // _STEP
        size = SessionSize(seq, min(seq // _SEQ_PER_NODE, size.surface_nodes))
    return (BASE, *reversed(sizes))
