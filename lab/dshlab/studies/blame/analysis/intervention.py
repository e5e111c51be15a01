"""Who is suspected, and what a rerun without them shows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from dshlab.studies.blame.analysis.attribution import PluginTime, TurnBlame

NOTICEABLE_MS = 500  # A shorter window is no stall.
ABOVE_NOISE_MS = 200  # Less stock time than this is not searched for a hidden cause.
CONFIRMING_SHARE = 1 / 2  # Of the suspect's time, which must go when it does.
CURING_SHARE = 2 / 3  # Of the top suspect's time, when another plugin is to take the blame.

Evidence = Literal[
    "confirmed",  # Suspected from the trace, and the time went with it.
    "by-elimination",  # The trace pointed elsewhere, but the time went with it.
    "paid-either-way",  # The suspect only set off stock work that is done without it too.
    "unconfirmed",
    "untested",
]


class Rerun(NamedTuple):
    without: tuple[str, ...]
    cold: TurnBlame


class Confirmation(NamedTuple):
    culprit: str | None  # A plugin's key.
    evidence: Evidence
    rerun: Rerun | None


def is_worth_explaining(cold: TurnBlame) -> bool:
    return not cold.got_through or cold.window_ms >= NOTICEABLE_MS


def is_worth_searching(cold: TurnBlame) -> bool:
    return is_worth_explaining(cold) or any(p.charged_ms >= ABOVE_NOISE_MS for p in cold.plugins)


def top_suspect(cold: TurnBlame) -> PluginTime | None:
    """The plugin charged with most or, if nothing foreign was slow, the one that broke the turn."""
    top = next(iter(cold.plugins), None)
    if top and not top.stock and top.charged_ms >= NOTICEABLE_MS:
        return top
    return next((plugin for plugin in cold.plugins if plugin.key == cold.thrown_by), top)


def relieves(cold: TurnBlame, suspect: PluginTime, without: TurnBlame) -> bool:
    if not without.returned or (cold.got_through and not without.got_through):
        return False
    if suspect.key == cold.thrown_by:
        return without.got_through
    return cold.window_ms - without.window_ms >= CONFIRMING_SHARE * suspect.charged_ms


def cures(cold: TurnBlame, without: TurnBlame) -> bool:
    if not without.got_through:
        return False
    if not cold.got_through and cold.outcome != "timeout":
        return True
    saved_ms = cold.window_ms - without.window_ms
    if (top := top_suspect(cold)) is None:
        return saved_ms >= CURING_SHARE * cold.window_ms
    left_ms = sum(plugin.charged_ms for plugin in without.plugins if plugin.key == top.key)
    gone_ms = top.charged_ms - left_ms
    return gone_ms >= CURING_SHARE * top.charged_ms and relieves(cold, top, without)


def judge(cold: TurnBlame, reruns: Sequence[Rerun], foreign: Sequence[str]) -> Confirmation:
    suspect = top_suspect(cold)
    key = suspect.key if suspect else None
    own = next((rerun for rerun in reruns if rerun.without == (key,)), None)
    confirmed = bool(suspect and own and relieves(cold, suspect, own.cold))
    if confirmed and key in foreign:
        return Confirmation(key, "confirmed", own)
    for rerun in reruns:
        removed, *others = rerun.without
        if not others and removed in foreign and cures(cold, rerun.cold):
            return Confirmation(removed, "by-elimination", rerun)
    if suspect is None or own is None or own.cold.outcome == "refused":
        return Confirmation(key, "untested", own)
    if confirmed:
        return Confirmation(key, "confirmed", own)
    heir = top_suspect(own.cold)
    if heir and heir.stock and not suspect.stock:
        before_ms = sum(plugin.charged_ms for plugin in cold.plugins if plugin.key == heir.key)
        if heir.charged_ms - before_ms >= CONFIRMING_SHARE * suspect.charged_ms:
            return Confirmation(heir.key, "paid-either-way", own)
    return Confirmation(key, "unconfirmed", own)
