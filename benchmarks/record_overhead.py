"""What `dshlab record` costs: a recorded DSH beside a bare one, doing the same work in turns.

python benchmarks/record_overhead.py [--part work idle growth] [--pairs 3] [--steps 10000]
"""

import argparse
import json
import socket
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dshlab.cli.output import print_table
from dshlab.harness import Reply, ToolCall
from dshlab.stats.bootstrap import median
from own_dsh import OwnDsh, own_dsh

PLUGINS = {
    "counts": "let n = 0; ctx.on('session/event', (_, { type }) => void (n += type.length))",
    "latest": "let at; ctx.on('session/event', () => void (at = Date.now()))",
    "relays": "ctx.on('llm/stream', async function* (_, next) { yield* next() })",
    "passes": "for (const e of ['agent/pre-step', 'tools/execute']) ctx.on(e, (_, next) => next())",
}
# Runs each line that it is sent, and answers with the readings.
SCRIPT = """
const bootMs = performance.now() - 100, bootCpu = process.cpuUsage()
const [net, readline, v8, vm] =
  ['net', 'readline', 'v8', 'vm'].map((name) => process.getBuiltinModule(name))
const cpuMs = ({ user, system }) => (user + system) / 1000
let handle
async function renew() {
  await handle?.dispose()
  const presets = ctx.get('agentPresets')
  const setup = presets && (async (own) => void (await presets.mount(own, 'standard')))
  const session = { sessionId: `s${process.pid}-${count++}`, meta: { cwd: process.cwd() } }
  agent = (handle = await ctx.agents.create({ agentOptions, setup, ...session })).agent
}
const collect = () => (v8.setFlagsFromString('--expose-gc'), vm.runInNewContext('gc')())
const lab = net.connect(PORT, '127.0.0.1')
lab.write(JSON.stringify({ ms: bootMs, cpu_ms: cpuMs(bootCpu) }) + '\\n')
for await (const line of readline.createInterface(lab)) {
  const [fromMs, fromCpu] = [performance.now(), process.cpuUsage()]
  await eval(`(async () => { ${line} })()`)
  const times = { ms: performance.now() - fromMs, cpu_ms: cpuMs(process.cpuUsage(fromCpu)) }
  const { rss, heapUsed } = process.memoryUsage()
  lab.write(JSON.stringify({ ...times, rss: rss / 2 ** 20, heap: heapUsed / 2 ** 20 }) + '\\n')
}
"""
TOOL_STEP = Reply("Looking.", tool_calls=(ToolCall("todo_write", '{"todos": []}'),))
TURNS_A_ROUND = 5
EVENTS_A_REPLY = 4000
WORK = {  # The replies of one round, and what it runs.
    "turns": ([TOOL_STEP, Reply("Done.")] * TURNS_A_ROUND, "await turn();" * TURNS_A_ROUND),
    "streaming": ([Reply("word" * EVENTS_A_REPLY)], "await turn()"),
}
ROUNDS = 8
SETTLE_S, IDLE_S = 10, 15  # V8 tidies its heap some seconds after the boot.
STEPS_A_SESSION = 20

Readings = dict[str, float]
Row = tuple[str, str, str, str]


class Running:
    def __init__(self, dsh: OwnDsh, link: socket.socket) -> None:
        self.model, self.lines = dsh.model, link.makefile("rw")
        self.boot: Readings = json.loads(self.lines.readline())

    def run(self, code: str, *replies: Reply) -> Readings:
        self.model.requests.clear()
        self.model.script(*replies)
        print(code, file=self.lines, flush=True)
        readings = json.loads(self.lines.readline())
        if len(self.model.requests) != len(replies):
            raise RuntimeError(f"DSH took {len(self.model.requests)} of {len(replies)} replies.")
        return readings


@contextmanager
def running(dsh: OwnDsh, is_recorded: bool) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as scratch:
        server.settimeout(120)
        script = SCRIPT.replace("PORT", str(server.getsockname()[1]))
        with dsh.start(script, Path(scratch, "recording") if is_recorded else None) as process:
            with server.accept()[0] as link:
                try:
                    yield Running(dsh, link)
                finally:
                    link.shutdown(socket.SHUT_RDWR)
            process.communicate()
        if is_recorded and not any(Path(scratch).glob("recording/journal/*.*.jsonl")):
            raise RuntimeError("The recorder kept no samples, so its cost was not measured.")


@contextmanager
def pair(homes: list[OwnDsh], number: int = 0) -> Iterator[list[Running]]:
    """The bare DSH and the recorded one. They take turns to start first."""
    with ExitStack() as stack:
        arms = {arm: stack.enter_context(running(homes[arm], bool(arm))) for arm in order(number)}
        yield [arms[0], arms[1]]


def order(number: int) -> tuple[int, int]:
    return number % 2, 1 - number % 2


def work(homes: list[OwnDsh], args: argparse.Namespace) -> Iterator[Row]:
    found: dict[str, tuple[list[Readings], list[Readings]]] = defaultdict(lambda: ([], []))
    for number in range(args.pairs):
        with pair(homes, number) as arms:
            for arm in order(number):
                found["boot"][arm].append(arms[arm].boot)
            for name, (replies, code) in WORK.items():
                for round_ in range(1 + ROUNDS):
                    for arm in order(number + round_):
                        arms[arm].run("await renew()")
                        readings = arms[arm].run(code, *replies)
                        if round_ > 0:  # The first one warms up.
                            found[name][arm].append(readings)
    for name, (bare, recorded) in found.items():
        for key, clock in (("ms", "time"), ("cpu_ms", "CPU of all threads")):
            ratio = median([r[key] / b[key] for b, r in zip(bare, recorded, strict=True)])
            yield (
                f"{name}, {clock}",
                f"{statistics.median(b[key] for b in bare):.0f} ms",
                f"x{ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f}, {ratio.spread})",
                ("x1.10" if name == "boot" else "x1.02") * (key == "ms"),
            )
    # The mock streams as fast as DSH can read. With this, work out the cost at a model's pace.
    bare_us, recorded_us = (
        1000 * statistics.median(r["cpu_ms"] for r in arm) / EVENTS_A_REPLY
        for arm in found["streaming"]
    )
    yield "streaming, CPU for an event", f"{bare_us:.1f} us", f"{recorded_us - bare_us:+.1f} us", ""


def idle(homes: list[OwnDsh], _: argparse.Namespace) -> Iterator[Row]:
    with pair(homes) as arms, ThreadPoolExecutor() as pool:
        for arm in arms:
            arm.run("await renew(); await turn()", Reply("Done."))
        time.sleep(SETTLE_S)
        bare, recorded = pool.map(lambda arm: arm.run(f"await sleep({1000 * IDLE_S})"), arms)
    bare_share, share = (100 * r["cpu_ms"] / r["ms"] for r in (bare, recorded))
    yield "idle, share of a core", f"{bare_share:.2f}%", f"{share - bare_share:+.2f}%", "+1%"
    added_mib = recorded["rss"] - bare["rss"]
    yield "idle, resident", f"{bare['rss']:.0f} MiB", f"{added_mib:+.1f} MiB", "+30 MiB"


def growth(homes: list[OwnDsh], args: argparse.Namespace) -> Iterator[Row]:
    """As a slope, after the first fifth, in which code is still being compiled."""
    replies = [TOOL_STEP, Reply("Done.")] * (STEPS_A_SESSION // 2)
    code = "await renew();" + "await turn();" * (STEPS_A_SESSION // 2)
    parts = 10
    sessions = max(args.steps // STEPS_A_SESSION // parts, 1)

    def grow(arm: Running) -> list[Readings]:
        readings = []
        for _ in range(parts):
            for _ in range(sessions):
                arm.run(code, *replies)
            readings.append(arm.run("await sleep(100); collect()"))
        return readings[parts // 5 :]

    with pair(homes) as arms, ThreadPoolExecutor() as pool:
        both = list(pool.map(grow, arms))
    for key, name in (("heap", "heap"), ("rss", "resident")):
        bare, recorded = (
            parts * statistics.linear_regression(range(len(arm)), [r[key] for r in arm]).slope
            for arm in both
        )
        what = f"growth in {parts * sessions * STEPS_A_SESSION:,} steps, {name}"
        yield what, f"{bare:+.1f} MiB", f"{recorded - bare:+.1f} MiB", "none"


def main() -> None:
    parts = {part.__name__: part for part in (work, idle, growth)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--pairs", type=int, default=3, help="of processes, for the work")
    parser.add_argument("--steps", type=int, default=10_000, help="for the growth")
    parser.add_argument("--release", default="0.1.2rc1")
    parser.add_argument("--app", choices=("sdk", "web"), default="sdk")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        homes = [
            stack.enter_context(own_dsh(Path(scratch, arm), args.release, args.app))
            for arm in ("bare", "recorded")
        ]
        for dsh in homes:
            for name, body in PLUGINS.items():
                dsh.add_plugin(name, f"export function apply(ctx) {{ {body} }}")
            dsh.run("")  # The first boot of a home sets it up.
        rows = [row for part in args.part for row in parts[part](homes, args)]
    print_table(("what", "bare", "recorded, against bare", "target"), rows)


if __name__ == "__main__":
    main()
