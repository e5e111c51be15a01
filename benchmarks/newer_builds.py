"""What each command that runs DSH says on a DSH that lacks one interface.

python benchmarks/newer_builds.py [COMMAND,COMMAND] [PART OF A NAME ...]

The one plugin is innocent. An answer is wrong if it names that plugin, or if DSH stops under
`record`. An error is wrong unless the script needs the interface, and the error names it.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from changed_dsh import KNOWN, changed_dsh, renamed, root_at
from dshlab import LabError, calibrate_by_measuring
from dshlab.harness import Plugin, Setup
from dshlab.harness.builds.build import pinned_build
from dshlab.harness.builds.releases import NEWEST
from dshlab.harness.verification import Verifier
from dshlab.scratch import scratch_folder
from dshlab.studies.blame.entry import blame
from dshlab.studies.growth.entry import growth
from dshlab.synth import Recipe, generate
from manual import put_table
from own_dsh import DRIVER, own_dsh

INNOCENT = "export function apply(ctx) { ctx.on('agent/pre-step', (_, next) => next()) }"
LOADER = "cordis-plugin-loader"
# The lab has another way, and loses nothing.
SPARE = {
    "known changes": KNOWN,
    "ctx.root": root_at("elsewhere"),
    "appReady": renamed(r"\bappReady\b"),
    "cordis.original": renamed(r"cordis\.original"),
}
OF_AN_INSTRUMENT = {
    "events._hooks": renamed(r"\b_hooks\b"),
    "events.dispatch": renamed(r"(?<=events\.)dispatch\b")
    + renamed(r"(?<=this\.)dispatch\b|(?<=\t)dispatch(?=\()", "cordis"),
    "events.register": renamed(r"(?<=this\.)register\b|(?<=\t)register(?=\()", "cordis"),
    "internal/service": renamed(r"internal/service"),
    "reflect.store": renamed(r"(?<=\.)store\b|(?<=\t)store\b", "cordis")
    + renamed(r"(?<=reflect\.)store\b"),
    "fiber._execute": renamed(r"\b_execute\b", "cordis"),
    "fiber._runner": renamed(r"\b_runner\b", "cordis"),
    "fiber.entry": renamed(r"(?<=[fF]iber\.)entry\b|(?<=[fF]iber\?\.)entry\b")
    + renamed(r"(?<=this\.)entry\b", LOADER),
    "Entry.init": renamed(r"(?<=this\.)init(?=\()|(?<=async )init(?=\()", LOADER),
    "EntryTree.ensureId": renamed(r"\bensureId\b"),
    "EntryTree.import": renamed(r"(?<=tree\.)import(?=\()|(?<=\n\t)import(?=\(\w+, )", LOADER),
    "systemPrompt.assemble": renamed(r"(?<=[. \t])assemble(?=\()"),
    "inbox.claim": renamed(r"(?<=[. \t])claim(?=\()"),
    "llm.stream": renamed(r"(?<=\t)stream(?=\(options\) \{\s+return this)", "dsh-llm"),
}
OF_THE_SCRIPT = {
    "cordis.entry": renamed(r"cordis\.entry"),
    "agents.resume": renamed(r"(?<=[. \t])resume(?=\()", "dsh-agent*"),
    "sessions.flush": renamed(r"(?<=sessions\.)flush(?=\()|(?<=async )flush(?=\(session\))"),
    "agent.followup": renamed(r"\bfollowup\b"),
    "agent.whenIdle": renamed(r"\bwhenIdle\b"),
    "session/event": renamed(r'session/event(?=")'),
    "agent/pre-step": renamed(r'agent/pre-step(?=")'),
}
CASES = SPARE | OF_AN_INSTRUMENT | OF_THE_SCRIPT
NOT_IN_A_RECORDING = {
    *("EntryTree.ensureId", "systemPrompt.assemble", "inbox.claim", "llm.stream"),
    *("sessions.flush", "agent.followup", "agent.whenIdle", "agent/pre-step"),
    "EntryTree.import",  # It joins the imports that are under way.
}
# The plugin that stands for the user knows each name in both spellings.
DRIVEN = re.sub(
    r"agent\.(followup|whenIdle)\(", r"(agent.\1 ?? agent.\1Renamed).call(agent, ", DRIVER
)
DRIVEN = DRIVEN.replace("    (agent.", "    ;(agent.").replace(
    "ctx.get('appReady')", ";(ctx.get('appReady') ?? ctx.get('appReadyRenamed'))"
)


class Answer(NamedTuple):
    verdict: str
    summary: str


def small_log(folder: Path) -> Path:
    path = folder / "log.zstd"
    return path if path.exists() else generate(Recipe(200, NEWEST.log_format), path).path


def run_blame(folder: Path, dsh: Path, plugin: Plugin):
    setup = Setup(dsh=dsh, plugins=(plugin,), trust_plugins=True)
    return blame(small_log(folder), folder / "blame", setup=setup, remedies=False)


def run_calibrate(folder: Path, dsh: Path, plugin: Plugin):
    setup = Setup(dsh=dsh, plugins=(plugin,))
    decision = calibrate_by_measuring(small_log(folder), folder / "calibrate", setup=setup).decision
    return Answer(decision.kind, decision.action)


def run_verify(folder: Path, dsh: Path, _: Plugin):
    with Verifier(dsh=dsh) as verifier:
        return Answer(verifier.verify(small_log(folder)).outcome, "")


def run_growth(folder: Path, dsh: Path, plugin: Plugin):
    return growth(plugin, folder / "growth", setup=Setup(dsh=dsh), max_seq=1000, time_limit_s=600)


def run_record(folder: Path, dsh: Path, plugin: Plugin):
    with own_dsh(folder / "user", NEWEST.version) as own:
        node = pinned_build(NEWEST).command(stock_node=True)[0]
        own.command = [node, str(dsh / "lib/bin.js"), "--profile", "sdk"]
        own.rows.append({"insert": [{"id": plugin.path.stem, "name": plugin.path.as_uri()}]})
        own.driver = DRIVEN
        done = own.run("await open(); await turn(); process.exit(7)", folder / "record")
    if done.returncode != 7:
        raise LabError(f"DSH stopped: {done.stderr[-300:]}")
    return blame(folder / "record")


def is_right(name: str, command: str, verdict: str, words: str) -> bool:
    is_healthy = verdict in ("clear", "pass", "do-nothing", "completed")
    is_degraded = verdict == "inconclusive" and "could not measure" in words
    if name in SPARE:
        return is_healthy
    if command == "record":  # It needs no script, and fewer instruments.
        return is_degraded or (is_healthy and name in NOT_IN_A_RECORDING)
    if verdict == "error":
        return name in OF_THE_SCRIPT and name in words
    if command == "blame" and name in OF_THE_SCRIPT:
        return False
    return is_healthy if command in ("calibrate", "verify") else is_degraded


def summary() -> str:
    """It is true if every answer was right."""
    return (
        f"It takes each of {len(CASES) - 1} interfaces out of {NEWEST.version}. "
        f"For {len(SPARE) - 1}, nothing is lost. "  # The known changes are no interface.
        f"For {len(OF_AN_INSTRUMENT)}, `blame` says what it could not measure. "
        f"For {len(OF_THE_SCRIPT)}, it stops and names the interface."
    )


if __name__ == "__main__":
    runs = {"blame": run_blame, "growth": run_growth, "record": run_record}
    runs |= {"calibrate": run_calibrate, "verify": run_verify}
    commands, parts = (sys.argv[1].split(",") if sys.argv[1:] else runs), sys.argv[2:] or [""]
    judged = []
    for name in (name for name in CASES if any(part in name for part in parts)):
        with scratch_folder() as folder:
            dsh = changed_dsh(folder, CASES[name])
            (folder / "innocent.mjs").write_text(INNOCENT, encoding="utf-8")
            for command in commands:
                try:
                    answer = runs[command](folder, dsh, Plugin(folder / "innocent.mjs"))
                    verdict, words = answer.verdict, answer.summary
                except LabError as error:
                    verdict, words = "error", str(error)
                judged.append(is_right(name, command, verdict, words))
                print("ok   " if judged[-1] else "WRONG", name, command, verdict, words, flush=True)
    print(f"{sum(judged)} of {len(judged)} are right")
    if all(judged) and not sys.argv[1:]:
        put_table("harness.md", "interfaces", [summary()])
    sys.exit(not all(judged))
