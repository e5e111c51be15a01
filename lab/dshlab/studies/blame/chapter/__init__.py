"""The chapter of `blame`: the culprit, where the time went, and what to do."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from dshlab.report.document import (
    Answer,
    Block,
    Bullets,
    Chapter,
    Code,
    Drawing,
    Figure,
    Heading,
    Source,
    Table,
    Text,
)
from dshlab.studies.blame.analysis.attribution import TurnBlame
from dshlab.studies.blame.analysis.intervention import CONFIRMING_SHARE
from dshlab.studies.blame.analysis.ledger import Ledger
from dshlab.studies.blame.analysis.result import Blame, analyse, as_it_is
from dshlab.studies.blame.chapter.flame import flame_graph
from dshlab.studies.blame.chapter.palette import keys_for
from dshlab.studies.blame.chapter.timeline import draw_timeline
from dshlab.studies.blame.records import BLAME, Observation, Settings

_MEASURED: tuple[Source] = ("measured here",)
_SHOWN_MS = 0.5


def chapter(directory: Path) -> Chapter | None:
    records = BLAME.load(directory)
    if records is None or not records.rows:
        return None
    blame = analyse(records.settings, records.rows)
    answer = Answer(
        question="Who stalls this session?",
        verdict=(blame.culprit or "unknown") if blame.slow else "no cold stall here",
        text=" ".join((blame.summary, *blame.advice[:1])),
        tone="bad" if blame.slow else "good",
        code=blame.patch if blame.slow else None,
    )
    findings = [
        Bullets(blame.explanation),
        *_stacks(blame),
        *_figures(blame, as_it_is(records.rows)),
        *_tables(blame),
    ]
    title = f"Session {blame.session_id}"
    method = list(_method(records.settings, blame))
    return Chapter(title, records, [answer], findings, method, [Bullets(blame.advice)])


def _stacks(blame: Blame) -> Iterator[Block]:
    for turn in (blame.cold, blame.warm):
        if turn.running and turn.running.stack:
            yield Text("The stack when the harness was stopped, innermost first:")
            yield Code("\n".join(turn.running.stack))


def _figures(blame: Blame, turns: Mapping[str, Observation]) -> Iterator[Block]:
    ledgers = {state: Ledger(t.trace, t.plugins) for state, t in turns.items() if t.trace}
    if "cold" not in ledgers:
        return
    plugins = [plugin for turn in turns.values() for plugin in turn.plugins]
    keys = keys_for(plugins, (blame.cold, blame.warm))
    yield Figure(
        "blame-timeline",
        partial(draw_timeline, ledgers=ledgers, keys=keys),
        "Who is charged at each moment, until the turn's first step or until it was stopped.",
        _MEASURED,
        height_inches=1.7 + 0.5 * len(ledgers),
    )
    yield Drawing(
        "blame-flame-graph",
        flame_graph(ledgers["cold"], keys),
        "The cold window as a flame graph. The top row is who is charged, and callees hang below "
        "their callers; pale grey is the harness's own code. Point at a box for its file and time. "
        "`cold.cpuprofile` has the whole stacks.",
        _MEASURED,
    )


def _tables(blame: Blame) -> Iterator[Block]:
    cold, warm = blame.cold, blame.warm
    if cold.plugins:
        yield from _time_tables(cold, warm)
    if blame.interventions:
        yield Heading("Interventions")
        yield Table(
            ("without", "outcome", "preStep (ms)", "at least (ms)", "saved (ms)"),
            [
                (", ".join(i.without), i.outcome, i.prestep_ms, i.lower_bound_ms, i.saved_ms)
                for i in blame.interventions
            ],
            "One cold turn each, in a fresh process.",
            _MEASURED,
        )


def _time_tables(cold: TurnBlame, warm: TurnBlame) -> Iterator[Block]:
    warm_ms = {row.key: row.charged_ms for row in warm.plugins}
    yield Heading("Who is charged")
    yield Table(
        ("plugin", "stock", "cold (ms)", "CPU", "waiting", "warm (ms)"),
        [
            (row.plugin, row.stock, row.charged_ms, row.cpu_ms, row.wait_ms, warm_ms.get(row.key))
            for row in cold.plugins
            if row.charged_ms >= _SHOWN_MS
        ],
        f"Time by the plugin that caused it, under whichever listener; from {_SHOWN_MS} ms up.",
        _MEASURED,
    )
    yield Heading("Listeners")
    warm_self_ms = {row.plugin: row.self_ms for row in warm.listeners}
    yield Table(
        ("listeners of", "cold self (ms)", "charged to others", "warm self (ms)"),
        [
            (row.plugin, row.self_ms, row.others_ms, warm_self_ms.get(row.plugin))
            for row in cold.listeners
            if row.self_ms >= _SHOWN_MS
        ],
        "Self time counts the work before and after `next()`, and not the time inside it.",
        _MEASURED,
    )
    if calls := [(row.plugin, c.call, c.count, c.ms) for row in cold.plugins for c in row.calls]:
        caption = (
            "Costly service calls in the cold window, each from its start until it settles. "
            "Calls that overlap count once in time."
        )
        yield Table(("caller", "call", "count", "ms"), calls, caption, _MEASURED)
    yield Table(
        ("part of the window", "cold (ms)", "warm (ms)"),
        [(phase, ms, warm.phases.get(phase)) for phase, ms in cold.phases.items()],
        "These add up to the window.",
        _MEASURED,
    )


def _method(settings: Settings, blame: Blame) -> Iterator[Block]:
    size = f" ({blame.seq:,} seq, {blame.surface_nodes:,} surface nodes)" if blame.seq else ""
    profile = f", with the plugins of profile `{settings.profile}`" if settings.profile else ""
    network = "only loopback" if settings.network_isolated else "this machine's network"
    yield Text(
        f"A copy of the log{size} was resumed in release {settings.release}{profile}, in a private "
        f"home with {network} and a mock model. Listeners were timed as they were dispatched, and "
        f"the stack was sampled every {settings.sample_interval_ms:g} ms. A sample is charged to "
        "the innermost plugin on its stack that is not stock, and otherwise to the listener that "
        f"held the turn. A suspect is confirmed if {CONFIRMING_SHARE:.0%} or more of its time goes "
        "when it is disabled. Each figure is from one turn, so small differences are noise."
    )
    yield Text(f"Plugins besides the stock ones: {', '.join(blame.plugins_loaded) or 'none'}.")
    yield Text("How the copy differs from the original:")
    yield Bullets(settings.adaptations)
