"""The part of a `blame` result that may be posted: numbers, verdicts and the names of plugins.

These structs are the list. Sentences, stacks, patches and ids are not on it.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dshlab.log.errors import LabError
from dshlab.records.store import Records
from dshlab.sharing.plugins import SharedPlugin, bare_name, loaded_plugin
from dshlab.studies.blame.analysis.result import analyse
from dshlab.studies.blame.records import BLAME, BlameProcess, Settings

_RUNS = Path("results", "runs")


class _Call(msgspec.Struct):
    call: str
    count: int
    ms: float


class _PluginCost(msgspec.Struct):
    plugin: str
    stock: bool
    charged_ms: float
    cpu_ms: float
    wait_ms: float
    calls: list[_Call]


class _TurnCost(msgspec.Struct):
    outcome: str
    prestep_ms: float | None
    lower_bound_ms: float | None
    plugins: list[_PluginCost]


class _WaitCost(msgspec.Struct):
    wait: str
    ms: float | None
    culprit: str | None


class _MemoryCost(msgspec.Struct):
    peak_mib: float | None
    culprit: str | None


class _RefusedRequest(msgspec.Struct):
    plugin: str | None
    wait: str | None


class SharedBlame(msgspec.Struct, kw_only=True):
    verdict: str
    culprit: str | None
    evidence: str
    seq: int | None
    surface_nodes: int | None
    waits: list[_WaitCost]
    memory: _MemoryCost
    network: list[_RefusedRequest]
    cold: _TurnCost
    warm: _TurnCost


class BlameRun(NamedTuple):
    folder: Path
    result: SharedBlame
    release: str
    profile: str | None
    plugins: list[SharedPlugin]
    culprits: list[SharedPlugin]


def blame_run(session_id: str, folder: Path | None) -> BlameRun | None:
    """That in `folder`, or else this session's newest under results/runs, if there is one."""
    if folder is not None:
        folder = folder.parent if folder.is_file() else folder
        records = BLAME.require(folder)
        if records.settings.session_id != session_id:
            raise LabError(f"The blame result in {folder} is about another session.")
        return _summary(folder, records)
    paths = _RUNS.glob(f"*/{BLAME.path(Path()).name}")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        with suppress(LabError):  # A run that was cut short has no result.
            if (records := BLAME.require(path.parent)).settings.session_id == session_id:
                return _summary(path.parent, records)
    return None


def _summary(folder: Path, records: Records[Settings, BlameProcess]) -> BlameRun:
    whole = msgspec.to_builtins(analyse(records.settings, records.rows), enc_hook=str)
    foreign = {p.key: p for row in records.rows for p in row.trace.plugins if p.is_foreign}.values()
    return BlameRun(
        folder,
        msgspec.convert(_with_bare_names(whole), SharedBlame),
        records.settings.release,
        records.settings.profile,
        [loaded_plugin(p.module, p.version) for p in foreign],
        [loaded_plugin(p.module, p.version) for p in foreign if p.name == whole["culprit"]],
    )


def _with_bare_names(value: Any) -> Any:
    """A plugin chooses its own name, and may have put a path in it."""
    if isinstance(value, dict):
        return {key: _with_bare_names(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_with_bare_names(member) for member in value]
    return bare_name(value) if isinstance(value, str) else value
