"""The one thing to do, which every calibration opens with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from dshlab.recorder.servers import time_held
from dshlab.recorder.trace import REQUESTS, not_measured
from dshlab.studies.calibration.analysis.compaction_effect import USABLE_SHARE, CompactionEffect
from dshlab.studies.calibration.analysis.compaction_history import (
    EARLY_SHARE,
    CompactionHistory,
)
from dshlab.studies.calibration.analysis.history import History
from dshlab.studies.calibration.analysis.stock import Economy, StockAdvice
from dshlab.studies.calibration.analysis.threshold import Threshold
from dshlab.studies.calibration.records import Outlook, SweepRun
from dshlab.text import count, duration, first_few, number, rough_duration, rounded

DecisionKind = Literal[
    "do-nothing",
    "set-threshold",
    "untried-threshold",
    "cannot-help",
    "too-little-context",
    "costs-more",
    "lower-window",
    "fix-compaction",
    "unknown",
]

# With less room than this between compactions, the model forgets what it has just read.
_COMFORTABLE_ROOM_TOKENS = 6_000
_HELD_SHARE = 0.25  # Of the budget. A plugin that gives up on its server sooner is no problem.
_MOST_NAMED = 5
_NET_MS = attrgetter("net_ms")
REMOVE_PLUGIN = "remove the slow plugin, or start a new session"
TOO_LITTLE_HISTORY = "too little history to tell"
# `Calibration.with_commands_for` fills in `SESSION`.
BLAME = "Run `dshlab blame SESSION` to name the slow plugin. Then update or remove it."
_HOW_TO_MEASURE = "To test a session with your plugins, run `dshlab calibrate --measure SESSION`."
_KEEP_ORDER = "Set `retainRatio` to a fifth of it: DSH refuses one that is not lower."
_WAY_OUT = (
    "Run `dshlab scan SESSION`. If that session is still stuck, it gives a `repair --keep-turns` "
    "command, which makes room without the model."
)
_USE_A_RELEASE = "To measure all of it on a pinned release, run again with `--release`."
_UNTRIED = "This advice was not tried on a copy."


@dataclass(frozen=True, slots=True)
class Decision:
    kind: DecisionKind
    verdict: str
    text: str
    action: str = ""


def misses_budget(runs: Sequence[SweepRun], budget_ms: float) -> bool:
    """Whether the session, now or as planned, was too slow, and no run as large was fast."""
    whole = [run for run in runs if run.phase in ("present", "planned")]
    fast = [run for run in whole if run.is_within(USABLE_SHARE * budget_ms)]
    return any(
        not any(each.phase == run.phase or each.shape.covers(run.shape) for each in fast)
        for run in whole
    )


def network_wait(runs: Sequence[SweepRun], budget_ms: float) -> str | None:
    """What was seen, if a cold turn waits for a request to the network that gets no answer."""
    held = min((run for run in runs if run.phase == "network"), key=_NET_MS, default=None)
    if held is None:
        return None
    same = [run for run in runs if run.phase != "network" and run.seq == held.seq]
    askers = held.trace.asked_for(*REQUESTS) & set(held.trace.foreign)
    held_ms = time_held(same[-1].cold if same else None, held.cold, askers)
    waiting = [p for p in held.trace.plugins if held_ms.get(p.key, 0) >= _HELD_SHARE * budget_ms]
    if not waiting:
        return None
    packages = first_few(dict.fromkeys(f"`{plugin.package}`" for plugin in waiting), _MOST_NAMED)
    return (
        f"{packages} waits for the network before the turn "
        f"starts. When its server does not answer, even a tiny session waits {held.length.text()}. "
        "That wait does not depend on size."
    )


def without_rows(
    runs: Sequence[SweepRun],
    warn: Threshold,
    effect: CompactionEffect,
    obstacle: Decision,
    on_network: str | None,
) -> Decision:
    """`obstacle` says why there are no rows, if it turns out that they would have helped."""
    planned = min((run for run in runs if run.phase == "planned"), key=_NET_MS, default=None)
    is_slow = misses_budget(runs, warn.budget_ms)
    text = ""
    if planned and not is_slow:
        text = (
            f"Even at {planned.seq:,} seq, the first turn after a restart waits only "
            f"{planned.length.text()}. That is within the budget of {duration(warn.budget_ms)}."
        )
    if on_network and (not is_slow or effect.cause == "fixed"):
        text = on_network + f" Without that wait, nothing is needed. {text}" * bool(text)
        action = "Check that plugin's server, or remove the plugin."
        return Decision("cannot-help", "compaction cannot help", text, action)
    if text:
        if left_out := plugins_left_out(runs):
            text = f"The harness did not load {left_out}. Without that: {text}"
            action = "Run `dshlab blame SESSION` to see why."
            return Decision("unknown", "not every plugin was measured", text, action)
        if unseen := instruments_off(runs):  # They run only to look for a wait for a server.
            text = f"{text} But a plugin may wait for a server. {unseen}"
            return Decision("unknown", "not everything was measured", text, _USE_A_RELEASE)
        return Decision("do-nothing", "do nothing", text)
    if is_slow and effect.verdict == "does not help":
        action = BLAME + (_new_session(warn) if effect.cause == "seq" else "")
        return Decision("cannot-help", "compaction cannot help", effect.reason, action)
    # A bracket from a measurement that went wrong is no ground for advice.
    is_sure = obstacle.kind != "unknown" or warn.status == "calibrated"
    return replace(obstacle, action=obstacle.action + _new_session(warn) * is_sure)


def plugins_left_out(runs: Sequence[SweepRun]) -> str:
    names = {name for run in runs for name in run.trace.plugins_left_out}
    return first_few(sorted(names), _MOST_NAMED)


def instruments_off(runs: Sequence[SweepRun]) -> str:
    off = [name for run in runs for name in run.trace.instruments_off]
    return not_measured(off) if off else ""


def with_rows(stock: StockAdvice, economy: Economy, outlook: Outlook, warn: Threshold) -> Decision:
    trade = stock.trade_off
    assert trade is not None
    proved = (
        f"With a threshold of {stock.threshold_tokens:,} tokens, every cold turn in the test "
        f"started within {duration(warn.budget_ms)}, up to {stock.holds_until_seq:,} seq."
    )
    if without := [turn.without for turn in stock.proof if turn.without]:
        proved += f" Without it, one waited {max(without, key=attrgetter('ms')).text()}."
    each = duration(economy.compaction_ms)
    basis = f"We assume {each} for each, because the logs hold none."
    if outlook.pace.compaction_ms:
        basis = f"Each takes {each}, as in your logs."
    balance = (
        f"In 100 turns it would save about {rough_duration(trade.wait_saved_s)} of waiting. "
        f"It would add about {number(rounded(trade.compactions))} compactions, which take "
        f"{rough_duration(trade.compacting_s)}. {basis}"
    )
    action = BLAME + _new_session(warn)
    if economy.room_tokens < max(_COMFORTABLE_ROOM_TOKENS, outlook.pace.surface_tokens_a_turn):
        text = (
            f"A threshold would leave too little context. {proved} But that leaves room for about "
            f"{number(rounded(economy.room_tokens))} tokens between compactions, and one turn "
            f"adds about {number(rounded(outlook.pace.surface_tokens_a_turn))}."
        )
        return Decision("too-little-context", REMOVE_PLUGIN, text, action)
    if trade.compacting_s > trade.wait_saved_s:
        text = f"A threshold would cost more time than it saves. {proved} {balance}"
        return Decision("costs-more", REMOVE_PLUGIN, text, action)
    verdict = f"set the threshold to {stock.threshold_tokens:,} tokens"
    return Decision("set-threshold", verdict, f"{proved} {balance}", stock.instruction or "")


def decide_from_history(
    history: History,
    compactions: CompactionHistory,
    warn: Threshold,
    effect: CompactionEffect,
) -> Decision:
    if trouble := _compaction_trouble(compactions):
        return trouble
    cold = history.durations.select(history.timed_cold)
    slow = int(history.slow_cold(warn.budget_ms).sum())
    seen = f"{_cold_turns_seen(history, slow, warn.budget_ms)} {compactions.describe()}"
    # A compaction is slow for a known reason, but the rest of its turn's wait still counts.
    waits = replace(history.durations, ms=history.durations.ms - history.compaction_ms)
    others = waits.select(~history.timed_cold)
    if not slow and (slow_others := int(others.over(warn.budget_ms).sum())):
        text = (
            f"{seen} But {count(slow_others, 'other turn')} waited over {duration(warn.budget_ms)}."
        )
        return Decision("unknown", "find the slow plugin", text, BLAME)
    if not slow:
        if cold.finished.any():
            return Decision("do-nothing", "do nothing", seen, _HOW_TO_MEASURE)
        return Decision("unknown", TOO_LITTLE_HISTORY, seen, _HOW_TO_MEASURE)
    if effect.verdict == "does not help":
        text = f"{seen} {effect.reason}"
        return Decision("cannot-help", "compaction cannot help", text, BLAME + _new_session(warn))
    if warn.status == "calibrated":
        seen += f" Cold turns begin to miss the budget near {warn.low:,} seq."
    return Decision("unknown", "measure a slow session", seen, _HOW_TO_MEASURE)


def _compaction_trouble(history: CompactionHistory) -> Decision | None:
    seen = history.describe()
    if history.overflow_tokens and history.context_window:
        text = (
            f"{seen} In {count(history.early_overflows, 'turn')} the overflow came well below the "
            f"configured window of {history.context_window:,} tokens, the smallest at "
            f"{history.overflow_tokens:,}. So that window may be too high for this model."
        )
        ratio = EARLY_SHARE * history.overflow_tokens / history.context_window
        action = (
            "Check the model's `contextWindow` and `maxTokens` against its provider's figures. Or, "
            f"if `thresholdRatio` of the row `compaction-basic` is above {rounded(ratio)}, "
            f"lower it to that. {_KEEP_ORDER} {_UNTRIED}"
        )
        return Decision("lower-window", "check the context window", text, action)
    if history.futile and not history.keeps_failing:
        action = (
            f"{_WAY_OUT} If it comes back, what compaction must keep is too close to the "
            "threshold: lower `retainRatio` of the row `compaction-basic`, or use fewer tools. "
            f"{_UNTRIED}"
        )
        return Decision("fix-compaction", "fix compaction, which frees nothing", seen, action)
    if not history.keeps_failing:
        return None
    if failing := history.failing_from_tokens:
        seen += f" The failures began at {failing:,} tokens."
    if history.succeeded_at_tokens:
        text = (
            f"{seen} It succeeded at {history.succeeded_at_tokens:,} tokens, so the threshold "
            "is probably too high."
        )
        action = (
            "Lower `thresholdRatio` of the row `compaction-basic`, so that compaction starts by "
            f"{history.succeeded_at_tokens:,} tokens. {_KEEP_ORDER} {_UNTRIED}"
        )
        return Decision("fix-compaction", "lower the threshold", text, action)
    action = (
        f"{_WAY_OUT} One known cause is a threshold or a `contextWindow` that is too high for the "
        "model: if so, lower it."
    )
    return Decision("fix-compaction", "fix compaction, which keeps failing", seen, action)


def _cold_turns_seen(history: History, slow: int, budget_ms: float) -> str:
    cold = history.durations.select(history.timed_cold)
    sessions = count(len(history.session_ids), "session")
    opening = f"The logs hold {count(len(history), 'turn')} in {sessions}"
    if not len(cold):
        return f"{opening}, and no timed turn came just after a restart."
    opening += f"; {len(cold):,} came just after a restart"
    if slow or not cold.finished.any():
        return f"{opening}, and {slow:,} of those took over {duration(budget_ms)} or never started."
    return f"{opening}, and the slowest of those waited {duration(cold.ms[cold.finished].max())}."


def _new_session(warn: Threshold) -> str:
    if warn.low is None or not (warn.status == "calibrated" or warn.seen.over_count):
        return ""
    return (
        f" Until then, start a new session, not a fork, whenever one reaches {warn.low:,} seq. "
        "`dshlab scan --all` shows the sizes."
    )
