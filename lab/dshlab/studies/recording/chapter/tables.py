"""The tables of the chapter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from statistics import median

from dshlab.recorder.trace import PluginTime, Wait
from dshlab.report.document import Block, Heading, Table
from dshlab.studies.blame.analysis.case import WAIT_NAMES
from dshlab.studies.blame.analysis.result import Blame, Stall, TurnTime
from dshlab.studies.blame.chapter.tables import MEASURED
from dshlab.studies.recording.records import ObservedProcess
from dshlab.text import duration, percent

NO_PLUGIN = "no plugin of yours"
_MOST_STALLS, _MOST_PLUGINS = 20, 10


def findings(processes: Sequence[ObservedProcess], blame: Blame) -> Iterator[Block]:
    if blame.stalls:
        yield Heading("Stalls")
        yield _stalls(blame.stalls)
    if waits := [wait for process in processes for wait in process.trace.waits]:
        yield Heading("Waits")
        yield _waits(waits)
    if blame.turn_time and blame.turn_time.total_ms:
        yield _turn_time(blame.turn_time)
    if (costs := _plugin_costs(processes)).rows:
        yield Heading("What your plugins cost")
        yield costs


def recorded_processes(processes: Sequence[ObservedProcess]) -> Table:
    rows = [
        (
            _clock(datetime.fromtimestamp(process.started_epoch_ms / 1000, UTC)),
            duration(process.length_ms),
            process.profile,
            process.state,
            max((reading.rss_mib for reading in process.memory), default=None),
        )
        for process in processes
    ]
    columns = ("started (UTC)", "recorded for", "profile", "state", "most memory (MiB)")
    return Table(columns, rows, "Each process of DSH that was recorded.", MEASURED)


def _clock(time: datetime) -> str:
    return f"{time:%b %d %H:%M:%S}"


def _stalls(stalls: Sequence[Stall]) -> Table:
    rows = [
        (
            number,
            stall.package or NO_PLUGIN,
            "over " * (not stall.ended) + duration(stall.ms),
            stall.kind,
            _clock(datetime.fromisoformat(stall.started)),
            ", ".join(filter(None, (stall.where, stall.call))),
        )
        for number, stall in enumerate(stalls[:_MOST_STALLS], 1)
    ]
    caption = "Those of plugins come first, and then the longest. A freeze is outside any turn."
    if len(stalls) > len(rows):
        caption += f" These are the first {len(rows)}; `dshlab blame --json` lists more."
    return Table(("", "plugin", "length", "wait", "from (UTC)", "where"), rows, caption, MEASURED)


def _waits(waits: Sequence[Wait]) -> Table:
    rows = [
        (name, len(costs_ms), round(median(costs_ms)), round(max(costs_ms)))
        for kind, name in WAIT_NAMES.items()
        if (costs_ms := [wait.cost_ms for wait in waits if wait.kind == kind])
    ]
    caption = (
        "A turn's wait runs from the prompt until the model has the request. What plugins add "
        "later in the turn counts too."
    )
    return Table(("wait", "count", "median (ms)", "longest (ms)"), rows, caption, MEASURED)


def _turn_time(time: TurnTime) -> Table:
    parts = {
        "all turns": time.total_ms,
        "the model": time.model_ms,
        "tools": time.tools_ms,
        "you, to approve": time.approval_ms,
        "your plugins": time.plugins_ms,
    }
    rows = [(name, duration(ms), percent(ms / time.total_ms)) for name, ms in parts.items()]
    caption = "Whose time the turns were. A plugin may work while the model does."
    return Table(("time of", "length", "share"), rows, caption, MEASURED)


def _plugin_costs(processes: Sequence[ObservedProcess]) -> Table:
    shares: dict[str, list[tuple[PluginTime, Wait]]] = defaultdict(list)
    for process in processes:
        packages = {plugin.key: plugin.package for plugin in process.trace.plugins}
        for wait in process.trace.waits:
            for share in wait.foreign:
                shares[packages.get(share.key, share.plugin)].append((share, wait))
    rows = []
    for package, own in shares.items():
        most, wait = max(own, key=lambda pair: pair[0].charged_ms)
        total_ms = round(sum(share.charged_ms for share, _ in own))
        rows.append((package, total_ms, round(most.charged_ms), WAIT_NAMES[wait.kind], most.where))
    return Table(
        ("plugin", "in all (ms)", "most at once (ms)", "in", "where"),
        sorted(rows, key=lambda row: -row[1])[:_MOST_PLUGINS],
        "The largest costs, slow or not, in the stretches that the recorder kept.",
        MEASURED,
    )
