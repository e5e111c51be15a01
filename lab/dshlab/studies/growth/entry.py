"""Checking that a plugin's cost does not grow with the session."""

import math
from dataclasses import replace
from pathlib import Path

from dshlab.harness import Plugin, Setup
from dshlab.harness.builds.choosing import build_of
from dshlab.harness.builds.releases import NEWEST
from dshlab.log.errors import LabError
from dshlab.records.folder import results_folder
from dshlab.scratch import scratch_folder
from dshlab.studies.growth.analysis.result import GrowthCheck, analyse_growth
from dshlab.studies.growth.measuring import SweepRunner
from dshlab.studies.growth.records import GROWTH, GrowthSettings, SessionSize
from dshlab.studies.reporting import build_report

DEFAULT_BUDGET_MS = 100.0
DEFAULT_MAX_SEQ = 100_000  # The longest of upstream's 1,650 sessions has 84,467 events.
DEFAULT_TIME_LIMIT_S = 120.0
_MAX_SEQ_RANGE = (800, 2_000_000)
_BASE = SessionSize(160, 8)
_STEP = 5  # So a quadratic cost within the budget is at most 25 budgets at the next size.
_SEQ_PER_NODE = 25
_MAX_NODES = 4_000  # More would near the context window, where stock compacts.
_CLOSING_SHARE = 0.12  # Of the time limit, kept for a run that is late and for the report.


def growth(
    plugin: Plugin | Path | str,
    out: Path | str | None = None,
    *,
    setup: Setup | None = None,
    budget_ms: float = DEFAULT_BUDGET_MS,
    max_seq: int = DEFAULT_MAX_SEQ,
    time_limit_s: float = DEFAULT_TIME_LIMIT_S,
) -> GrowthCheck:
    """Run the plugin on ever larger generated sessions, and see how its own cost grows.

    `setup` chooses the harness; by default the newest release. The time limit does not cover
    downloading it.
    """
    plugin = plugin if isinstance(plugin, Plugin) else Plugin(Path(plugin))
    setup = setup or Setup()
    if setup.plugins or setup.profile:
        raise LabError("`growth` compares one plugin with stock DSH, so `setup` can add no others.")
    if not (0 < budget_ms < math.inf and 0 < time_limit_s < math.inf):
        raise LabError("The budget and the time limit must be positive numbers.")
    sizes = sizes_up_to(max_seq)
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
    )
    with results_folder(out, "growth") as folder:
        build.command(stock_node=True)  # Any download comes before the clock starts.
        with scratch_folder() as scratch, GROWTH.create(folder, settings) as save:
            runner = SweepRunner(settings, replace(setup, plugins=(plugin,)), scratch)
            runner.run(save)
        check = analyse_growth(settings, runner.runs)
        if cause := runner.causes.get(check.problem or ""):
            check.notes += (f"The error was: {cause}",)
        check.report = build_report(folder).html
    return check


def sizes_up_to(max_seq: int) -> tuple[SessionSize, ...]:
    least, most = _MAX_SEQ_RANGE
    if not least <= max_seq <= most:
        raise LabError(f"The largest session must have from {least:,} to {most:,} seq.")
    size, sizes = SessionSize(max_seq, min(max_seq // _SEQ_PER_NODE, _MAX_NODES)), []
    while size.seq >= least:
        sizes.append(size)
        seq = size.seq // _STEP
        size = SessionSize(seq, min(seq // _SEQ_PER_NODE, size.surface_nodes))
    return (_BASE, *reversed(sizes))
