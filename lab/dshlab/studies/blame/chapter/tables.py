"""The tables of the chapter."""

from collections import Counter
from collections.abc import Iterator

from dshlab.report.document import Block, Heading, Source, Table
from dshlab.studies.blame.analysis.case import WAIT_NAMES
from dshlab.studies.blame.analysis.result import Blame
from dshlab.studies.blame.analysis.wording import wait_rows

MEASURED: tuple[Source] = ("measured here",)
_SHOWN_MS = 5
_STOCK_ROWS = 4


def overview(blame: Blame) -> Iterator[Block]:
    columns, rows = wait_rows(blame.waits, blame.recorded)
    log = (
        f" The session itself takes {blame.memory.log_mib:,.0f} MiB."
        if blame.memory.log_mib
        else ""
    )
    caption = f"A turn's wait runs from the prompt until the model has the request.{log}"
    yield Table(
        columns, rows, caption, (*MEASURED, "from your logs") if blame.recorded else MEASURED
    )
    if blame.network:
        counts = Counter(
            (r.plugin or "unknown", r.wait, r.target, r.awaited, r.cap_ms) for r in blame.network
        )
        yield Table(
            ("plugin", "wait", "server", "waited for", "limit (ms)", "requests"),
            [(*request, times) for request, times in counts.items()],
            "Requests that the lab refused, and what happened when it left them unanswered.",
            MEASURED,
        )
    if blame.plugins:
        rows = [
            (p.name, p.version, f"{p.module}, part of {p.part_of}" if p.part_of else p.module)
            for p in blame.plugins
        ]
        yield Table(("plugin", "version", "module"), rows, "Your own plugins.", MEASURED)


def details(blame: Blame) -> Iterator[Block]:
    yield Heading("Who is charged")
    yield Table(
        ("wait", "plugin", "stock", "ms", "working", "waiting", "import", "apply"),
        [
            (
                wait.wait,
                p.plugin,
                p.stock,
                *map(round, (p.charged_ms, p.cpu_ms, p.wait_ms, p.import_ms, p.apply_ms)),
            )
            for wait in blame.waits
            for rank, p in enumerate(wait.plugins)
            if p.charged_ms >= _SHOWN_MS and (rank < _STOCK_ROWS or not p.stock)
        ],
        f"Time by the plugin that caused it, from {_SHOWN_MS} ms up, and the largest stock ones.",
        MEASURED,
    )
    calls = [
        (wait.wait, plugin.plugin, call.call, call.count, call.ms)
        for wait in blame.waits
        for plugin in wait.plugins
        for call in plugin.calls
        if call.ms >= _SHOWN_MS
    ]
    if calls:
        caption = "Costly service calls. Calls that overlap count once in time."
        yield Table(("wait", "caller", "call", "count", "ms"), calls, caption, MEASURED)
    if blame.cold.stage == "turn" and blame.cold.listeners:
        yield from _prestep(blame)
    if blame.interventions:
        names = list(WAIT_NAMES.values())
        yield Heading("Reruns")
        yield Table(
            ("without", "outcome", *(f"{name} (ms)" for name in names)),
            [
                (", ".join(i.without), i.outcome, *map(i.waits_ms.get, names))
                for i in blame.interventions
            ],
            "Each is a new process.",
            MEASURED,
        )


def _prestep(blame: Blame) -> Iterator[Block]:
    cold, warm = blame.cold, blame.warm
    warm_self_ms = {row.plugin: row.self_ms for row in warm.listeners}
    yield Heading("Inside the preStep")
    yield Table(
        ("listeners of", "cold (ms)", "charged to others", "warm (ms)"),
        [
            (row.plugin, row.self_ms, row.others_ms, warm_self_ms.get(row.plugin))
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
