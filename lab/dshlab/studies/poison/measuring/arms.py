"""The arms of the poisoning study, for the logs of one release."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from threading import Lock

from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness import RELEASES, HarnessError, Plugin, bundled_plugin
from dshlab.log.rewriter import rewrite
from dshlab.log.text import LogText
from dshlab.repair import rewrite_log
from dshlab.repair.renumbering import row_seq
from dshlab.studies.poison.measuring.trial import Conditions, PoisonTrial, closing_plugin
from dshlab.studies.poison.records import PUBLISHED_ROWS, PoisonTurn

_FIRST_SELF_CLOSING_FORMAT = 4


class Arms:
    def __init__(self, release: str, scratch: Path) -> None:
        self._release, self._scratch = release, scratch
        self._observed: dict[str, list[PoisonTurn]] = {}
        self._poisoned: Path | None = None
        self._sharing = Lock()  # Arms run at once, and have one poisoned log between them.
        self._closes_calls = RELEASES[release].log_format >= _FIRST_SELF_CLOSING_FORMAT
        self._stock = Conditions(release)
        self._crashing = Conditions(release, tools_copies=2)
        self._poisoning = replace(self._crashing, withhold_closing=self._closes_calls)

    def by_name(self) -> dict[str, Callable[[], list[PoisonTurn]]]:
        versions = list(RELEASES)
        newer = versions[versions.index(self._release) + 1 :]
        closing = () if self._closes_calls else (closing_plugin("close"),)
        sanitising = (bundled_plugin("poison-sanitise"),)
        arms: dict[str, Callable[[str], None]] = {
            "one-copy": partial(self._lookup, Conditions(self._release, tools_copies=1)),
            "two-copies": partial(self._lookup, self._crashing),
            "two-copies-symbol-for": partial(
                self._lookup, replace(self._crashing, shared_symbol=True)
            ),
            **dict.fromkeys(PUBLISHED_ROWS, self._published_row),
            "open-tail": self._open_tail,
            "restart": self._restart,
            "compact": self._compact,
            **{f"upgrade-{version}": partial(self._upgrade, version) for version in newer},
            **{f"upgrade-{version}-repaired": partial(self._upgrade, version) for version in newer},
            "fix-close": partial(self._fix, self._crashing, closing),
            "fix-sanitise": partial(self._fix, self._poisoning, sanitising),
            "fix-repair": partial(self._fix, self._poisoning, ()),
        }
        return {name: partial(self._run, arm, name) for name, arm in arms.items()}

    def _run(self, arm: Callable[[str], None], name: str) -> list[PoisonTurn]:
        """An arm's observations count only if it runs to its end, since it may be tried again."""
        self._observed[name] = []
        arm(name)
        return self._observed[name]

    def _trial(self, conditions: Conditions, arm: str) -> PoisonTrial:
        return PoisonTrial(conditions, arm, self._release, self._observed[arm].append)

    def _lookup(self, conditions: Conditions, arm: str) -> None:
        with self._trial(conditions, arm) as dsh:
            dsh.create()
            dsh.call_tools(2)

    def _published_row(self, arm: str) -> None:
        row = PUBLISHED_ROWS[arm]
        with self._trial(self._poisoning, arm) as dsh:
            if row.results:  # The session's healthy past, from before the second copy arrived.
                with self._trial(self._stock, arm) as earlier:
                    earlier.begin(row.results)
                    dsh.resume(earlier.log_path())
            else:
                dsh.create()
            dsh.call_tools(row.dangling)
            dsh.observe("next")
            dsh.observe("again")

    @property
    def _poisoned_log(self) -> Path:
        with self._sharing:
            self._poisoned = self._poisoned or self._poison()
            return self._poisoned

    def _poison(self) -> Path:
        with PoisonTrial(self._poisoning, "", self._release, lambda _: None) as dsh:
            dsh.begin()
            dsh.call_tools(2)
            log = dsh.keep_log(self._scratch)
        if not Diagnosis(log).pairing.poisoned:
            raise HarnessError("The crash left no poisoned log to work on.")
        return log

    def _repaired(self, log: Path, arm: str) -> Path:
        output = log.with_name(f"{arm}.zstd")
        output.unlink(missing_ok=True)
        with self._sharing:
            return rewrite_log(log, output=output).written or log

    def _open_tail(self, arm: str) -> None:
        """The poisoned log as a kill just before `step/end` would have left it."""
        end_seq = Diagnosis(self._poisoned_log).pairing.poisoned[0].results_before_seq
        cut = self._poisoned_log.with_name("open-tail.zstd")
        with cut.open("wb") as file:
            until_then = partial(takewhile, lambda line: row_seq(line) < end_seq)
            rewrite(LogText(self._poisoned_log), file, until_then)
        with self._trial(self._stock, arm) as dsh:
            dsh.load_and_observe(cut)

    def _restart(self, arm: str) -> None:
        with self._trial(self._stock, arm) as dsh:
            dsh.load_and_observe(self._poisoned_log)

    def _compact(self, arm: str) -> None:
        with self._trial(self._poisoning, arm) as dsh:
            dsh.begin()
            dsh.call_tools(2)
            dsh.compact_first()
            dsh.observe("next")

    def _upgrade(self, release: str, arm: str) -> None:
        log = self._poisoned_log
        with self._trial(Conditions(release), arm) as dsh:
            dsh.load_and_observe(self._repaired(log, arm) if arm.endswith("-repaired") else log)

    def _fix(self, crashing: Conditions, fixes: tuple[Plugin, ...], arm: str) -> None:
        """A crash with the fix in place; an old poisoned log with it; that log without it."""
        with self._trial(replace(crashing, fixes=fixes), arm) as dsh:
            dsh.create()
            dsh.call_tools(2)
            dsh.observe("next")
        log = self._poisoned_log
        log = self._repaired(log, arm) if arm == "fix-repair" else log
        with self._trial(replace(self._stock, fixes=fixes), arm) as dsh:
            if dsh.load_and_observe(log):
                log = dsh.keep_log(self._scratch)
        with self._trial(self._stock, arm) as dsh:
            dsh.load_and_observe(log, "withdrawn")
