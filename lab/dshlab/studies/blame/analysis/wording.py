"""The answer in sentences, the same in the terminal and in the report."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dshlab.studies.blame.analysis.attribution import PluginTime, Running, TurnBlame
from dshlab.studies.blame.analysis.intervention import (
    Confirmation,
    is_worth_explaining,
    top_suspect,
)
from dshlab.studies.blame.records import PluginInfo, Settings
from dshlab.text import count, duration

_WORTH_MENTIONING = 0.1  # As a share of the whole.
_METER_CALL = "tokenMeter.measure"


def turn_in_brief(turn: TurnBlame) -> str:
    if turn.got_through:
        return f"preStep {duration(turn.prestep_ms or 0)}"
    if turn.outcome == "timeout":
        when = {"start": " while starting", "load": " while loading"}.get(turn.stage, "")
        when = when if turn.prestep_ms is None else " after its first step began"
        return f"stuck{when}, stopped after {duration(turn.window_ms)}"
    return {
        "not-run": "not run",
        "crashed": "the harness crashed",
        "refused": "not possible",
    }.get(turn.outcome, f"ended ({turn.outcome}) with no step after {duration(turn.window_ms)}")


@dataclass(frozen=True)
class Case:
    settings: Settings
    cold: TurnBlame
    warm: TurnBlame
    verdict: Confirmation
    culprit: PluginInfo | None
    plugins: Mapping[str, PluginInfo]
    left_out: Sequence[str]

    def summary(self) -> str:
        """Such as: some-plugin, 19.8 s of 20.1 s, 122 calls to sessionQuery.readEvent."""
        if self.culprit is None:
            return f"No plugin can be named: {turn_in_brief(self.cold)}."
        name = self.culprit.name + ("" if self.culprit.is_foreign else " (stock)")
        charged = self._charged(self.cold)
        if self.verdict.rerun and self.verdict.evidence == "by-elimination":
            saved_ms = self.cold.window_ms - self.verdict.rerun.cold.window_ms
            share = f"{duration(saved_ms)} of {duration(self.cold.window_ms)}, "
            return f"{name}, {share if self.cold.got_through else ''}found by rerunning without it."
        if self.culprit.key == self.cold.thrown_by:
            return f"{name} throws an error, which ends the turn before its first step."
        if charged is None or self.verdict.evidence == "paid-either-way":
            return f"{name}, whose work another plugin only sets off earlier."
        at_least = "" if self.cold.returned else "the first "
        parts = [
            name,
            f"{duration(charged.charged_ms)} of {at_least}{duration(self.cold.window_ms)}",
        ]
        parts += [
            f"{count(call.count, 'call')}{' or more' if self.cold.calls_truncated else ''} "
            f"to {call.call}"
            for call in charged.calls[:2]
            if call.ms >= _WORTH_MENTIONING * charged.charged_ms
        ]
        return ", ".join(parts) + "."

    def explanation(self) -> Iterator[str]:
        yield f"Cold turn: {turn_in_brief(self.cold)}. Warm turn: {turn_in_brief(self.warm)}."
        for state, turn in (("cold", self.cold), ("warm", self.warm)):
            if turn.running:
                yield _stuck_sentence(state, turn.running)
            if turn.thrown_by and turn.thrown_by != self.verdict.culprit:
                yield f"An error from {self.plugins[turn.thrown_by].name} ended the {state} turn."
        charged = self._charged(self.cold)
        if self.verdict.evidence == "by-elimination":
            if self.culprit and self.culprit.replaces:
                yield f"It replaces {', '.join(self.culprit.replaces)}."
        elif charged and self.verdict.evidence != "paid-either-way" and not self.cold.thrown_by:
            yield from _what_it_does(charged)
        if self.cold.compaction_ms:
            yield (
                f"An automatic compaction took {duration(self.cold.compaction_ms)} of the window. "
                "The mock model answers at once, so a real one takes far longer."
            )
        yield from self._evidence()
        leader = top_suspect(self.warm)
        is_known = leader and leader.stock and self.verdict.evidence == "by-elimination"
        if leader and is_worth_explaining(self.warm) and not is_known:
            yield f"The warm turn is led by {leader.plugin}, with {duration(leader.charged_ms)}."

    def advice(self) -> Iterator[str]:
        culprit, is_slow = self.culprit, is_worth_explaining(self.cold)
        if self.left_out:
            yield (
                f"Not measured: {', '.join(self.left_out)}, which failed to start or does not "
                f"support release {self.settings.release}. Try another `--release`."
            )
        if not is_slow:
            but = ", but the warm one is slow" if is_worth_explaining(self.warm) else ""
            yield f"Nothing stalls the cold turn here{but}."
        elif culprit and culprit.is_foreign:
            yield from self._plugin_advice(culprit)
        elif culprit:
            yield from self._stock_advice()
        if self.settings.profile is None and not (is_slow and culprit and culprit.is_foreign):
            yield (
                "The plugins of your own profile were not loaded. If the session is slower for "
                "you, run again with `--profile NAME` (usually `--profile web`)."
            )

    def patch(self) -> str | None:
        if self.culprit is None or not self.culprit.is_foreign:
            return None
        # A file given on the command line has no row of the user's yet.
        row = self.culprit.name if self.culprit.origin == "file" else self.culprit.row
        quoted = json.dumps(row, ensure_ascii=not row.isprintable())
        return f"- id: {quoted}\n  disabled: true\n"

    def _patch_place(self) -> str:
        if self.culprit and self.culprit.origin == "file":
            return "your profile's `cordis.patch.yml`, with the id of the row that loads it"
        return f"`profiles/{self.settings.profile}/cordis.patch.yml` in your DSH home"

    def _charged(self, turn: TurnBlame) -> PluginTime | None:
        return next((row for row in turn.plugins if row.key == self.verdict.culprit), None)

    def _evidence(self) -> Iterator[str]:
        rerun, evidence = self.verdict.rerun, self.verdict.evidence
        if rerun is None:
            return
        removed = self.plugins[rerun.without[0]].name
        if evidence == "untested":
            yield f"Not confirmed: {removed} cannot be disabled by itself."
            return
        label = "Confirmed" if evidence in ("confirmed", "by-elimination") else "Not confirmed"
        saved_ms = self.cold.window_ms - rerun.cold.window_ms
        difference = ""
        if rerun.cold.got_through and (self.cold.got_through or self.cold.outcome == "timeout"):
            bound = "" if self.cold.returned else "at least "
            difference = f", {bound}{duration(abs(saved_ms))} {'less' if saved_ms > 0 else 'more'}"
        yield f"{label} by a cold turn without {removed}: {turn_in_brief(rerun.cold)}{difference}."
        heir = top_suspect(rerun.cold)
        if heir and is_worth_explaining(rerun.cold):
            kind = " (stock)" if heir.stock else ""
            yield f"Without it, {heir.plugin}{kind} leads, with {duration(heir.charged_ms)}."

    def _plugin_advice(self, culprit: PluginInfo) -> Iterator[str]:
        yield f"Update {culprit.name}, or disable it by adding the patch to {self._patch_place()}."
        charged = self._charged(self.cold)
        if charged is None:
            return
        if _spends_on(charged, "sessionQuery.readEvent"):
            yield (
                "For its author: each `sessionQuery.readEvent` copies the whole log, and "
                "`session.eventAt(seq)` does not. If it reads once for each message, `/compact` "
                "helps meanwhile."
            )
        elif any(name.startswith("tokenMeter.") for name in charged.replaces):
            yield "`/compact` is unlikely to help: the meter replays every event, compacted or not."
        elif charged.wait_ms > charged.cpu_ms and self.settings.network_isolated:
            yield (
                "It ran without a network or credentials. If it waits for a service, its time for "
                "you may differ."
            )

    def _stock_advice(self) -> Iterator[str]:
        yield "Stock code is the cost, so there is no plugin to remove."
        rerun = self.verdict.rerun if self.verdict.evidence == "paid-either-way" else None
        charged = self._charged(rerun.cold if rerun else self.cold)
        if not self.cold.returned:
            yield "It may only need longer: run again with a larger `--timeout`."
        if self.cold.compaction_ms > self.cold.window_ms / 2:
            yield "The context is full. Run `/compact` at a time that suits you."
        elif charged and _spends_on(charged, _METER_CALL):
            yield (
                "After each restart the token meter replays the whole log once, and `/compact` "
                "does not shorten the log. A new session starts small."
            )
            if self.settings.log_format == 0:
                yield (
                    "Releases from 0.1.5rc1 log far fewer events for the same conversation. "
                    "`--release 0.2.1rc2` measures that on a migrated copy."
                )


def _spends_on(charged: PluginTime, name: str) -> bool:
    return any(call.call == name and call.ms > charged.charged_ms / 2 for call in charged.calls)


def _what_it_does(charged: PluginTime) -> Iterator[str]:
    where = f". Most of its time is in {charged.where}" if charged.where else ""
    yield (
        f"{charged.plugin} runs for {duration(charged.cpu_ms)} and waits for "
        f"{duration(charged.wait_ms)}{where}."
    )
    if charged.outside_listeners_ms > charged.charged_ms / 2:
        cover = f", so its time falls under {charged.mostly_under}" if charged.mostly_under else ""
        how = f"replaces {', '.join(charged.replaces)}" if charged.replaces else ""
        yield f"It {how or 'works outside its own listeners, from a timer or a callback'}{cover}."


def _stuck_sentence(state: str, running: Running) -> str:
    doing = "waiting on a promise, with the event loop idle"
    if running.blocked:
        doing = "blocked in " + (running.stack[0] if running.stack else "native code")
    held = "No listener was running"
    if running.listener:
        at = f" ({running.location})" if running.location else ""
        held = f"It was in the {running.event} listener of {running.listener}{at}"
    calls = f", inside {', '.join(running.open_calls)}" if running.open_calls else ""
    return f"When stopped, the {state} turn was {doing}. {held}{calls}."
