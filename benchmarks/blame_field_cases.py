"""Plugins shaped like public bug reports, on each app and release, each with its right answer.

python benchmarks/blame_field_cases.py [--case NAME ... | --others] [--app sdk] [--release R ...]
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
import {{ connect }} from 'node:net'
import {{ setTimeout as pause }} from 'node:timers/promises'
import {{ promisify }} from 'node:util'
import {{ Worker }} from 'node:worker_threads'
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
    beside: tuple[str, ...] = ()  # The sources of more plugins.


def applying(body: str) -> str:
    return f"export function apply(ctx) {{ {body} }}"


def before_step(body: str, state: str = "") -> str:
    listener = f"async ({{ agent }}, next) => {{ {body}; return next() }}"
    return applying(f"{state}; ctx.on('agent/pre-step', {listener})")


def named(
    verdict: str, wait: str | None, ms: float | None = None, figure: str = "charged_ms"
) -> Callable[[dshlab.Blame], bool]:
    """The plugin is confirmed in that wait and no other, with `ms` recovered within 10%."""

    def is_right(result: dshlab.Blame) -> bool:
        blamed = {one.wait: one for one in result.waits if one.culprit}
        rows = blamed[wait].plugins if wait in blamed else ()
        found_ms = sum(getattr(row, figure) for row in rows if row.plugin == NAME)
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


def is_clear(result: dshlab.Blame) -> bool:
    return (result.verdict, result.culprit) == ("clear", None)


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
    # The web app of 0.1.5rc1 works for some 6 s by itself, so a shorter wait delays nothing there.
    "slow-apply": FieldCase(
        "export const apply = () => sleep(12_000)", named("slow", "boot", 12_000, "loading_ms")
    ),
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
    "reads-every-session-for-its-page": FieldCase(
        READ_EVERY_SESSION % "ctx.inject(['webServer'], ({ webServer }) => "
        "void webServer.register({ kind: 'exact', path: '/stats', handler: read }))",
        lambda result: result.profile == "sdk" or f"{NAME} uses a web page" in result.summary,
    ),
    "works-before-every-step": FieldCase(before_step("block(100)"), named("slow", "long-turn")),
    "works-at-each-streamed-event": FieldCase(
        applying(
            "const work = () => void block(1); ctx.on('agent/assistant-stream', work); "
            "ctx.on('session/event', (_, { type }) => type === 'assistant/chunk' && work())"
        ),
        named("slow", "long-turn"),
    ),
    "waits-at-each-tool-call": FieldCase(
        applying("ctx.on('tools/execute', async (_, next) => (await sleep(150), next()))"),
        named("slow", "long-turn"),
    ),
    "keeps-memory-at-every-step": FieldCase(
        before_step("kept.push(Buffer.alloc(12e6, 1))", "const kept = []"), holds(300)
    ),
    "leaves-a-log-that-never-opens": FieldCase(
        applying(
            "ctx.on('agent/turn-stopping', "
            "({ agent }) => void agent.session.append('mine/note', {}))"
        ),
        lambda result: named("fails", None)(result) and "refuse the log" in result.summary,
    ),
    "harmless": FieldCase(before_step("await sleep(20)"), is_clear),
}
FROM_REPORTS = list(CASES)
CASES |= {
    "works-in-its-import": FieldCase(
        "for (const end = Date.now() + 3000; Date.now() < end; ); " + applying(""),
        named("slow", "boot", 3000),
    ),
    "waits-while-dsh-starts": FieldCase(
        "export const apply = () => sleep(3000)",
        lambda result: result.verdict in ("slow", "inconclusive") and NAME in result.summary,
    ),
    "waits-in-its-import": FieldCase(
        "await sleep(12_000); " + applying(""), named("slow", "boot", 12_000, "loading_ms")
    ),
    "debounced-work": FieldCase(
        applying(
            "const due = Date.now() + 8000; "
            "const tick = () => +new Date() < due ? setTimeout(tick, 8000) : block(2500); tick()"
        ),
        named("slow", "boot", 2500),
    ),
    "pauses-then-blocks": FieldCase(
        applying(
            "ctx.on('agent/created', () => "
            "void pause(3000).then(() => pause(3000)).then(() => block(2500)))"
        ),
        named("slow", "open", 2500),
    ),
    "wraps-fetch": FieldCase(
        applying(
            "const { fetch } = globalThis; let first; globalThis.fetch = "
            "async (...args) => (await (first ??= sleep(2500)), fetch(...args))"
        ),
        named("slow", "cold-turn"),
    ),
    "keeps-memory-in-a-worker": FieldCase(
        "export const apply = () => new Promise((resolve) => new Worker(`globalThis.kept = "
        "Buffer.alloc(600 << 20, 1); setInterval(() => {}, 999); "
        "require('worker_threads').parentPort.postMessage(1)`, { eval: true })"
        ".on('message', () => resolve()))",
        holds(600),
    ),
    "awaits-a-socket": FieldCase(
        "let asked;"
        + applying(
            "ctx.on('agent/created', () => { asked = new Promise((done) => connect(9999)"
            ".on('data', done).on('error', done).setTimeout(4000, done)) }); "
            "ctx.on('agent/pre-step', async (_, next) => (await asked, next()))"
        ),
        lambda result: (
            result.verdict == "inconclusive"
            and [(r.wait, r.awaited) for r in result.network] == [("open", True)]
        ),
    ),
    "beside-a-memory-hog": FieldCase(
        before_step("if (++prompts === 2) block(2500)", "let prompts = 0"),
        lambda result: (
            named("slow", "warm-turn", 2500)(result)
            and result.memory.culprit == "other-1"
            and abs(result.memory.culprit_mib - 500) <= 100
        ),
        beside=(before_step("globalThis.kept ??= Buffer.alloc(500 << 20, 1)"),),
    ),
    "largest-of-many": FieldCase(
        before_step("await sleep(230)"),
        lambda result: result.summary.startswith("6 plugins") and named("slow", None)(result),
        beside=(before_step("await sleep(150)"),) * 5,
    ),
    "many-keep-a-little": FieldCase(
        applying("globalThis.kept = [Buffer.alloc(180 << 20, 1)]"),
        lambda result: abs((result.memory.culprit_mib or 0) - 570) <= 114,
        beside=(before_step("kept ??= Buffer.alloc(130 << 20, 1)", "let kept"),) * 3,
    ),
    "harmless-async-apply": FieldCase(
        "export const apply = () => sleep(50)",
        lambda result: (
            is_clear(result)
            and all(row.charged_ms < 1000 for row in result.waits[0].plugins if not row.stock)
        ),
    ),
    "harmless-watchdog": FieldCase(
        applying(
            "const dog = setTimeout(() => process.exit(3), 9000); let beats = 0; "
            "ctx.on('agent/turn-stopping', () => "
            "void setInterval(() => ++beats > 5 && clearTimeout(dog), 200))"
        ),
        is_clear,
    ),
    "harmless-poller": FieldCase(
        applying(
            "const poll = () => (block(30), setTimeout(poll, 1000)); poll(); "
            "setTimeout(block, 3_600_000, 9000)"
        ),
        lambda result: is_clear(result) and "timers of suspect" in " ".join(result.not_covered),
    ),
}


def run_case(case: FieldCase, app: str, release: str, folder: Path) -> dshlab.Blame:
    profile = folder / "home/profiles" / app
    profile.mkdir(parents=True)
    bundles = ["@deepseek-ai/dsh-base", f"@deepseek-ai/dsh-{app}-app"]
    (profile / "package.json").write_text(json.dumps({"dsh": {"profile": {"bundles": bundles}}}))
    sources = {NAME: case.source, **{f"other-{n}": text for n, text in enumerate(case.beside, 1)}}
    for name, text in sources.items():
        (profile / f"{name}.mjs").write_text(PRELUDE.replace(NAME, name) + text)
    rows = [{"id": name, "name": f"./{name}.mjs"} for name in sources]
    (profile / "cordis.patch.yml").write_text(json.dumps([{"insert": rows}]))
    log_format = RELEASES[release].log_format
    for seed in range(1, case.other_sessions + 1):
        recipe = dshlab.Recipe(150_000 if log_format == 0 else 8000, log_format, seed=seed)
        log = dshlab.generate(recipe, folder / "other.zstd").path
        header = dshlab.LogReader(log).header
        target = session_folder(folder / "home", header.cwd, header.id)
        target.mkdir(parents=True)
        shutil.move(log, target / f"session{f'.v{log_format}' * bool(log_format)}.jsonl.zstd")
    log = dshlab.generate(dshlab.Recipe(600, log_format), folder / "log.zstd").path
    setup = Setup(release=release, profile=profile, trust_plugins=True)
    return dshlab.blame(log, folder / "out", setup=setup, timeout_s=case.timeout_s, remedies=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--case", nargs="+", choices=CASES, default=FROM_REPORTS)
    parser.add_argument("--others", action="store_true", help="run the cases of no report")
    parser.add_argument("--app", nargs="+", choices=("sdk", "web"), default=["sdk", "web"])
    parser.add_argument("--release", nargs="+", choices=RELEASES, default=list(RELEASES))
    args = parser.parse_args()
    if args.others:
        args.case = [name for name in CASES if name not in FROM_REPORTS]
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
