"""Check `calibrate --measure` in the real harness, with runs that it has no part in.

For each release, on sdk and web, a plugin waits for each surface node, longer as seq grows. The
emitted rows go into a profile's patch file. Newly generated sessions must then keep the budget just
under the threshold and at warnSeq, and miss it at 1/0.6 of each. Other plugins must get no
threshold. Exits 1 if any check fails.

    python benchmarks/calibration_proof.py [--warn-ms 2000] [--release R] [--app sdk|web]
                                           [--only matrix|refusals]
"""

import argparse
import json
import socket
import sys
import time
from dataclasses import replace
from pathlib import Path

from msgspec import structs

import dshlab
from dshlab.cli.output import print_table
from dshlab.harness import RELEASES
from dshlab.scratch import scratch_folder

PRESENT_NODES, SEQ_A_NODE, RESULT_TOKENS = 240, 10, 600
LEAST_SHARE = 0.6


def waiting_plugin(path: Path, ms: str, *, first: str = "") -> Path:
    """It waits once for each session that a process opens. `ms` may use `seq` and `nodes`."""
    path.write_text(
        f"""export const name = '{path.stem}'
export const inject = ['sessionQuery']
const seen = new WeakSet()
export const apply = (ctx) => void ctx.on('agent/pre-step', async ({{ agent }}, next) => {{
  const [seq, nodes] = [agent.session.seq, agent.session.surface.nodes.length]
  {first}
  if (!seen.has(agent.session)) await new Promise((wake) => setTimeout(wake, {ms}))
  seen.add(agent.session)
  return next()
}})
""",
        encoding="utf-8",
    )
    return path


def new_profile(home: Path, app: str) -> Path:
    """As DSH creates it."""
    folder = home / "profiles" / app
    folder.mkdir(parents=True)
    bundles = ["@deepseek-ai/dsh-base", f"@deepseek-ai/dsh-{app}-app"]
    manifest = {"name": app, "private": True, "dsh": {"profile": {"bundles": bundles}}}
    (folder / "package.json").write_text(json.dumps(manifest), encoding="utf-8")
    (folder / "cordis.patch.yml").write_text("# Your patches.\n[]\n", encoding="utf-8")
    return folder


def session(folder: Path, log_format: int, seq: float, nodes: float, seed: int = 1) -> Path:
    recipe = dshlab.Recipe.uniform(
        round(seq), round(nodes), format=log_format, result_tokens=RESULT_TOKENS, seed=seed
    )
    recipe = structs.replace(recipe, compactions=0)
    return dshlab.generate(recipe, folder / f"{recipe.session_id}-{nodes:.0f}.zstd").path


def session_under(folder: Path, log_format: int, seq: int, tokens: float, rate: float) -> Path:
    """The fullest session below `tokens`, where a node takes about `rate` tokens."""
    nodes = min(tokens / rate, seq / 4)
    while True:
        log = session(folder, log_format, seq, nodes)
        if (over := dshlab.measure_log(log).total_tokens - tokens) < 0:
            return log
        nodes -= max(1, over / rate / 2)


def follow(stock: "dshlab.StockAdvice") -> None:
    """Do what the instruction says to a new patch file."""
    assert "replace the `[]` on line 2" in stock.instruction
    file = Path(stock.patch_file)
    file.write_text(file.read_text(encoding="utf-8").replace("[]", stock.paste), encoding="utf-8")


def cold_turn(setup: dshlab.Setup, log: Path, timeout_ms: float) -> tuple[float, bool]:
    """The wait, and whether the harness compacted."""
    with dshlab.Harness(setup) as harness:
        harness.resume(log)
        turn = harness.turn(timeout_s=timeout_ms / 1000)
    return turn.prestep_ms or turn.lower_bound_ms, turn.compaction_ms > 0


def calibrated(log: Path, setup: dshlab.Setup, warn_ms: float, folder: Path):
    began_s = time.monotonic()
    budgets = dshlab.Budgets(warn_ms, 4 * warn_ms)
    found = dshlab.calibrate_by_measuring(log, folder / "out", setup=setup, budgets=budgets)
    return found, time.monotonic() - began_s


def check_threshold(folder: Path, release: str, app: str, warn_ms: float) -> list[object]:
    log_format, seq = RELEASES[release].log_format, PRESENT_NODES * SEQ_A_NODE
    cost = f"{1.5 * warn_ms} * nodes / {PRESENT_NODES} * (seq / {seq}) ** 0.5"
    plugin = waiting_plugin(folder / "slow.mjs", cost)
    setup = dshlab.Setup(release=release, plugins=[plugin], profile=new_profile(folder, app))
    log = session(folder, log_format, seq, PRESENT_NODES, seed=0)
    found, took_s = calibrated(log, setup, warn_ms, folder)
    stock, warn_seq = found.stock, found.warn.low
    row: list[object] = [release, app, took_s * 1000 / warn_ms, stock.threshold_tokens, warn_seq]
    if stock.threshold_tokens is None or found.warn.status != "calibrated":
        return [*row, *[None] * 4, False]

    def wait_ms(other: Path) -> float:
        return cold_turn(setup, other, 1.3 * warn_ms)[0]

    rate = 0.8 * dshlab.measure_log(log).surface_tokens / PRESENT_NODES
    at_warn, past_warn = (
        wait_ms(session(folder, log_format, size, size / SEQ_A_NODE))
        for size in (warn_seq, warn_seq / LEAST_SHARE)
    )
    under, past = (
        session_under(folder, log_format, stock.holds_until_seq, tokens, rate)
        for tokens in (stock.threshold_tokens, stock.threshold_tokens / LEAST_SHARE)
    )
    past_ms = wait_ms(past)
    follow(stock)
    under_ms, compacted_early = cold_turn(setup, under, 1.3 * warn_ms)
    compacted = cold_turn(replace(setup, plugins=()), past, 30_000)[1]
    passed = max(under_ms, at_warn) <= warn_ms < min(past_ms, past_warn)
    return [*row, under_ms, past_ms, at_warn, past_warn, passed and compacted > compacted_early]


def check_refusals(folder: Path, warn_ms: float, server_port: int) -> list[list[object]]:
    seq = PRESENT_NODES * SEQ_A_NODE
    request = f"await fetch('http://127.0.0.1:{server_port}/').catch(() => {{}})"
    cases = {
        "stock": (None, "do-nothing", "within the budget"),
        "seq alone": (
            waiting_plugin(folder / "by-seq.mjs", f"{1.5 * warn_ms} * seq / {seq}"),
            "cannot-help",
            "seq never falls",
        ),
        "waits for its server": (
            waiting_plugin(folder / "remote.mjs", "0", first=request),
            "cannot-help",
            "waits for the network",
        ),
        "fixed wait": (
            dshlab.bundled_plugin("remote-call-habit"),
            "cannot-help",
            "is not the cause",
        ),
    }
    log, rows = session(folder, 4, seq, PRESENT_NODES), []
    for name, (plugin, kind, words) in cases.items():
        setup = dshlab.Setup(plugins=[plugin] if plugin else [])
        found, took_s = calibrated(log, setup, warn_ms, folder)
        is_right = found.decision.kind == kind and words in found.stock.reason
        rows.append([name, found.decision.verdict, took_s, is_right and not found.stock.patch])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--warn-ms", type=float, default=2_000)
    parser.add_argument("--release", choices=list(RELEASES))
    parser.add_argument("--app", choices=["sdk", "web"])
    parser.add_argument("--only", choices=["matrix", "refusals"])
    args = parser.parse_args()
    matrix, refusals = [], []
    if args.only != "refusals":
        for release in [args.release] if args.release else RELEASES:
            for app in [args.app] if args.app else ("sdk", "web"):
                with scratch_folder() as folder:
                    matrix.append(check_threshold(folder, release, app, args.warn_ms))
        sizes = ["release", "app", "budgets taken", "threshold", "warnSeq"]
        waits = ["ms under", "ms at 1/0.6", "ms at warnSeq", "ms at 1/0.6"]
        print_table([*sizes, *waits, "passed"], matrix)
    if args.only != "matrix":
        with scratch_folder() as folder, socket.create_server(("127.0.0.1", 0)) as server:
            refusals = check_refusals(folder, args.warn_ms, server.getsockname()[1])
        print_table(["plugin", "decision", "seconds", "passed"], refusals)
    return 0 if all(row[-1] for row in (*matrix, *refusals)) else 1


if __name__ == "__main__":
    sys.exit(main())
