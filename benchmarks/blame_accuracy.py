"""Plant delays in each release, and compare them with the self times that `blame` reports.

python benchmarks/blame_accuracy.py
"""

import tempfile
from pathlib import Path

import dshlab
from dshlab.cli.output import print_table
from dshlab.harness import RELEASES, Plugin, Setup

SOURCE = """
export const name = '%s'
const burn = (ms) => { for (const end = performance.now() + ms; performance.now() < end; ); }
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
export const apply = (ctx) => void ctx.on('agent/pre-step', async (_, next) => { %s })
"""
# Each plugin's listener, and the milliseconds that it runs and waits.
PLANTED = {
    "cpu-before": ("burn(400); return next()", 400, 0),
    "cpu-after": ("const decision = await next(); burn(100); return decision", 100, 0),
    "idle": ("await sleep(300); return next()", 0, 300),
    "both": ("burn(50); const decision = await next(); await sleep(200); return decision", 50, 200),
}


def is_recovered(planted_ms: float, found_ms: float) -> bool:
    return abs(found_ms - planted_ms) <= max(20, 0.1 * planted_ms)


def main() -> int:
    rows: list[tuple[object, ...]] = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, (body, _, _) in PLANTED.items():
            (folder / f"{name}.mjs").write_text(SOURCE % (name, body), encoding="utf-8")
        plugins = tuple(Plugin(folder / f"{name}.mjs") for name in PLANTED)
        for version, release in RELEASES.items():
            log = dshlab.generate(dshlab.Recipe(2000, release.log_format), folder / version).path
            setup = Setup(plugins=plugins, trust_plugins=True)
            result = dshlab.blame(log, folder, setup=setup, remedies=False)
            found = {listener.plugin: listener for listener in result.cold.listeners}
            for name, (_, cpu_ms, wait_ms) in PLANTED.items():
                row = found[name]
                times = (cpu_ms + wait_ms, row.self_ms, cpu_ms, row.cpu_ms)
                rows.append((version, name, *times, is_recovered(*times[:2])))
    print_table(
        ("release", "plugin", "planted ms", "self ms", "planted CPU", "CPU", "within"), rows
    )
    return 0 if all(row[-1] for row in rows) else 1


if __name__ == "__main__":
    raise SystemExit(main())
