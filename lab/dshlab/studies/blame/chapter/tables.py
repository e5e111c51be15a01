"""The tables of the chapter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from dshlab.recorder.trace import PluginTime
from dshlab.report.document import Block, Heading, Source, Table
from dshlab.studies.blame.analysis.case import WAIT_NAMES, BlameCase
from dshlab.studies.blame.analysis.result import Blame
from dshlab.studies.blame.analysis.words import recorded_in_brief
from dshlab.synth.recipe import ID_PREFIX
from dshlab.text import duration, listed

MEASURED: tuple[Source] = ("measured here",)
_SHOWN_MS = 5
_STOCK_ROWS = 4


def overview(case: BlameCase, blame: Blame) -> Iterator[Block]:
    theirs = {WAIT_NAMES[one.state]: recorded_in_brief(one) for one in blame.recorded}
    columns = ("wait", "time", "culprit", "preStep", "in your log", "peak MiB", "kept MiB")
    rows = [
        (
            wait.wait,
            "not run"
            if wait.ms is None
            else "over " * (wait.outcome == "timeout") + duration(wait.ms),
            case.package_named(wait.culprit),
            wait.prestep_ms and duration(wait.prestep_ms),
            theirs.get(wait.wait),
            wait.peak_mib and round(wait.peak_mib),
            wait.retained_mib and round(wait.retained_mib),
        )
        for wait in blame.waits
    ]
    log = (
        f" The session itself takes {blame.memory.log_mib:,.0f} MiB."
        if blame.memory.log_mib
        else ""
    )
    caption = f"A turn's wait runs from the prompt until the model has the request.{log}"
    is_generated = case.settings.session_id.startswith(ID_PREFIX)
    of_log: Source = "simulated" if is_generated else "from your logs"
    yield Table(columns, rows, caption, (*MEASURED, of_log) if blame.recorded else MEASURED)
    if blame.network:
        counts = Counter(
            (case.package_named(r.plugin) or "unknown", r.wait, r.target, r.awaited, r.cap_ms)
            for r in blame.network
        )
        yield Table(
            ("plugin", "wait", "server", "waited for", "limit (ms)", "requests"),
            [(*request, times) for request, times in counts.items()],
            "Requests that the lab refused, and what happened when it left them unanswered.",
            MEASURED,
        )
    if blame.plugins:
        versions: dict[str, str | None] = {}
        for plugin in blame.plugins:  # A part has a version of its own.
            is_part = plugin.part_of == plugin.package
            versions[plugin.package] = versions.get(plugin.package) if is_part else plugin.version
        yield Table(("plugin", "version"), [*versions.items()], "Your own plugins.", MEASURED)


def details(case: BlameCase, blame: Blame) -> Iterator[Block]:
    yield Heading("Who is charged")
    yield Table(
        ("wait", "plugin", "stock", "ms", "working", "waiting", "import", "apply"),
        [(wait.wait, *row) for wait in blame.waits for row in _charges(case, wait.plugins)],
        f"Time by the plugin that caused it, from {_SHOWN_MS} ms up, and the largest stock ones.",
        MEASURED,
    )
    calls = [
        (wait.wait, case.package(plugin.key), call.call, call.count, call.ms)
        for wait in blame.waits
        for plugin in wait.plugins
        for call in plugin.calls
        if call.ms >= _SHOWN_MS
    ]
    if calls:
        caption = "Costly service calls. Calls that overlap count once in time."
        yield Table(("wait", "caller", "call", "count", "ms"), calls, caption, MEASURED)
    if blame.cold.stage == "turn" and blame.cold.listeners:
        yield from _prestep(case, blame)
    if blame.interventions:
        names = list(WAIT_NAMES.values())
        yield Heading("Reruns")
        yield Table(
            ("without", "outcome", *(f"{name} (ms)" for name in names)),
            [
                (
                    listed(dict.fromkeys(case.package_named(n) or n for n in i.without)),
                    i.outcome,
                    *map(i.waits_ms.get, names),
                )
                for i in blame.interventions
            ],
            "Each is a new process.",
            MEASURED,
        )


def _charges(case: BlameCase, shares: Sequence[PluginTime]) -> Iterator[tuple[object, ...]]:
    """The parts of a package in one row."""
    parts: dict[tuple[str | None, bool], list[tuple[float, ...]]] = defaultdict(list)
    for rank, p in enumerate(shares):
        if rank < _STOCK_ROWS or not p.stock:
            times_ms = p.charged_ms, p.cpu_ms, p.wait_ms, p.import_ms, p.apply_ms
            parts[case.package(p.key), p.stock].append(times_ms)
    for who, own in parts.items():
        sums_ms = [round(sum(column)) for column in zip(*own, strict=True)]
        if sums_ms[0] >= _SHOWN_MS:
            yield *who, *sums_ms


def _prestep(case: BlameCase, blame: Blame) -> Iterator[Block]:
    cold, warm = blame.cold, blame.warm
    warm_self_ms = {row.plugin: row.self_ms for row in warm.listeners}
    yield Heading("Inside the preStep")
    yield Table(
        ("listeners of", "cold (ms)", "charged to others", "warm (ms)"),
        [
            (
                case.package_named(row.plugin),
                row.self_ms,
                row.others_ms,
                warm_self_ms.get(row.plugin),
            )
            for row in cold.listeners
            if row.self_ms >= _SHOWN_MS or row is cold.listeners[0]
        ],
        "A listener's time counts its work before and after `next()`, and not the time inside it.",
        MEASURED,
    )
    yield Table(
        ("part", "cold (ms)", "warm (ms)"),
        [(phase, ms, warm.phases.get(phase)) for phase, ms in cold.phases.items()],
        "These add up to the preStep.",
        MEASURED,
    )
