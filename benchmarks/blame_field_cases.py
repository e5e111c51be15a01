"""Plugins shaped like public bug reports, on each app and release, each with its right answer.

python benchmarks/blame_field_cases.py [--case NAME ...] [--app sdk web] [--release R ...]
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import dshlab
from dshlab.cli.output import say
from dshlab.harness import RELEASES, Setup
from dshlab.log.homes import session_folder

NAME = "suspect"
PRELUDE = f"""
import {{ execFile }} from 'node:child_process'
import {{ readdirSync }} from 'node:fs'
import {{ promisify }} from 'node:util'
export const name = '{NAME}'
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
"""


@dataclass(frozen=True)
class FieldCase:
    source: str
    is_right: Callable[[dshlab.Blame], bool]
    timeout_s: float = 60
    other_sessions: int = 0


def applying(body: str) -> str:
    return f"export function apply(ctx) {{ {body} }}"


def before_step(body: str, state: str = "") -> str:
    listener = f"async ({{ agent }}, next) => {{ {body}; return next() }}"
    return applying(f"{state}; ctx.on('agent/pre-step', {listener})")


def named(
    verdict: str, wait: str | None, ms: float | None = None
) -> Callable[[dshlab.Blame], bool]:
    """The plugin is confirmed in that wait and no other, with `ms` recovered within 10%."""

    def is_right(result: dshlab.Blame) -> bool:
        blamed = {one.wait: one for one in result.waits if one.culprit}
        rows = blamed[wait].plugins if wait in blamed else ()
        found_ms = sum(row.charged_ms for row in rows if row.plugin == NAME)
        return (
            (result.verdict, result.culprit) == (verdict, NAME)
            and result.evidence in ("confirmed", "by-elimination")
            and (wait is None or wait in blamed)
            and (ms is None or (list(blamed) == [wait] and abs(found_ms - ms) <= 0.1 * ms))
        )

    return is_right


def holds(mib: float) -> Callable[[dshlab.Blame], bool]:
    def is_right(result: dshlab.Blame) -> bool:
        memory = result.memory
        is_close = abs((memory.culprit_mib or 0) - mib) <= 0.2 * mib
        return result.culprit == memory.culprit == NAME and is_close and memory.peak_mib > mib

    return is_right


def awaits_its_server(result: dshlab.Blame) -> bool:
    request = next((r for r in result.network if r.wait == "cold-turn"), None)
    return (
        result.verdict == "inconclusive"
        and request is not None
        and (request.plugin, request.target) == (NAME, "local")
        and abs((request.cap_ms or 0) - 4000) <= 400
    )


READ_EVERY_SESSION = """
export const inject = ['sessionQuery']
export async function apply(ctx) {
  const read = async () => {
    for (const { header } of await ctx.sessionQuery.listSessions())
      await ctx.sessionQuery.readSession(header.id)
  }
  %s
}
"""
CASES = {
    "blocks-once": FieldCase(
        applying("setImmediate(() => block(2500))"),
        lambda result: result.warm.got_through and named("slow", "boot", 2500)(result),
    ),
    "import-never-ends": FieldCase(
        "await new Promise(() => {}); " + applying(""), named("hangs", "boot"), timeout_s=5
    ),
    "loops-in-apply": FieldCase(applying("for (;;);"), named("hangs", "boot"), timeout_s=5),
    "slow-apply": FieldCase("export const apply = () => sleep(6000)", named("slow", "boot", 6000)),
    "fails-after-first-step": FieldCase(
        applying("ctx.on('agent/turn-stopping', ({ agent }) => agent.session.gone.at(-1))"),
        lambda result: named("fails", "cold-turn")(result) and "reading 'at'" in result.cause,
    ),
    "slow-second-prompt": FieldCase(
        before_step("if (++prompts === 2) await sleep(3000)", "let prompts = 0"),
        named("slow", "warm-turn", 3000),
    ),
    "holds-each-request": FieldCase(
        applying(
            "ctx.on('llm/stream', async function* (_, next) { await sleep(2500); yield* next() })"
        ),
        named("slow", "cold-turn"),
    ),
    "reads-every-session": FieldCase(
        READ_EVERY_SESSION % "await read()", named("slow", "boot"), other_sessions=3
    ),
    "reads-every-session-later": FieldCase(
        READ_EVERY_SESSION % "setTimeout(read, 2000)", named("slow", "boot"), other_sessions=3
    ),
    "slow-open": FieldCase(
        applying("ctx.on('agent/created', () => void block(3000))"), named("slow", "open", 3000)
    ),
    "blocks-after-open": FieldCase(
        applying("ctx.on('agent/created', () => void setTimeout(block, 3000, 2500))"),
        named("slow", "open", 2500),
    ),
    "keeps-buffers": FieldCase(
        applying("ctx.on('agent/created', () => { globalThis.kept = Buffer.alloc(2 ** 30, 1) })"),
        holds(1024),
    ),
    "keeps-heap": FieldCase(
        applying(
            "ctx.on('agent/created', () => { globalThis.kept = "
            "Array.from({ length: 50 }, () => new Array(2 ** 20).fill(0.5)) })"
        ),
        holds(400),
    ),
    "awaits-its-server": FieldCase(
        before_step(
            "await fetch('http://127.0.0.1:9999/recall', { signal: AbortSignal.timeout(4000) })"
            ".catch(() => {})"
        ),
        awaits_its_server,
    ),
    "adds-the-workspace-to-git": FieldCase(
        before_step(
            "try { await promisify(execFile)('git', ['add', '--all'], "
            "{ cwd: agent.session.header.cwd }) } catch {}"
        ),
        lambda result: result.verdict == "inconclusive" and NAME in result.summary,
    ),
    "lacks-a-module": FieldCase(
        "import 'no-such-module'; " + applying(""),
        lambda result: result.verdict != "clear" and "no-such-module" in result.cause,
    ),
    "harmless": FieldCase(
        before_step("await sleep(20)"),
        lambda result: (result.verdict, result.culprit) == ("clear", None),
    ),
}


def run_case(case: FieldCase, app: str, release: str, folder: Path) -> dshlab.Blame:
    profile = folder / "home/profiles" / app
    profile.mkdir(parents=True)
    bundles = ["@deepseek-ai/dsh-base", f"@deepseek-ai/dsh-{app}-app"]
    (profile / "package.json").write_text(json.dumps({"dsh": {"profile": {"bundles": bundles}}}))
    (profile / "plugin.mjs").write_text(PRELUDE + case.source)
    (profile / "cordis.patch.yml").write_text("- insert: [{id: suspect, name: ./plugin.mjs}]\n")
    log_format = RELEASES[release].log_format
    for seed in range(1, case.other_sessions + 1):
        recipe = dshlab.Recipe(150_000 if log_format == 0 else 8000, log_format, seed=seed)
        log = dshlab.generate(recipe, folder / "other.zstd").path
        header = dshlab.LogReader(log).header
        target = session_folder(folder / "home", header.cwd, header.id)
        target.mkdir(parents=True)
        shutil.move(log, target / f"session{f'.v{log_format}' * bool(log_format)}.jsonl.zstd")
    log = dshlab.generate(dshlab.Recipe(600, log_format), folder / "log.zstd").path
    setup = Setup(release=release, profile=profile, allow_network=True)
    return dshlab.blame(log, folder / "out", setup=setup, timeout_s=case.timeout_s, remedies=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--app", nargs="+", choices=("sdk", "web"), default=["sdk", "web"])
    parser.add_argument("--release", nargs="+", choices=RELEASES, default=list(RELEASES))
    args = parser.parse_args()
    wrong = 0
    for release, app, name in product(args.release, args.app, args.case):
        started_s = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            result = run_case(CASES[name], app, release, Path(scratch))
        is_right = CASES[name].is_right(result)
        wrong += not is_right
        took_s = time.perf_counter() - started_s
        say(f"{'right' if is_right else 'WRONG'} {release} {app} {name} ({took_s:.0f} s)")
        for sentence in (result.summary, *(() if is_right else result.explanation)):
            say(f"      {sentence}")
    return 1 if wrong else 0


if __name__ == "__main__":
    raise SystemExit(main())
