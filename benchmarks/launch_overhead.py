"""What the lab adds to a launch of the harness, and what the copy of a profile costs.

python benchmarks/launch_overhead.py [PROFILE_FOLDER]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from dshlab.harness import RELEASES, Harness, Setup, install, reusing_copies
from dshlab.harness.patch import patch_rows
from dshlab.scratch import scratch_folder

RUNS = 7
LEAVE_WHEN_READY = """
export function apply(ctx) { ctx.get('appReady').onReady(() => process.kill(process.pid, 9)) }
"""


def bare_s(release: str, web: bool) -> float:
    """The same rows in a fresh home, with no supervisor, guard or probe."""
    with scratch_folder() as root:
        (root / "leave.mjs").write_text(LEAVE_WHEN_READY, encoding="utf-8")
        rows = [row for row in patch_rows(Setup(), root) if "insert" not in row]
        rows.append({"insert": [{"id": "leave", "name": (root / "leave.mjs").as_uri()}]})
        (root / "patch.json").write_text(json.dumps(rows), encoding="utf-8")
        command = [*install(release, stock_node=web), "--profile", "web" if web else "sdk"]
        command += ["--patch", "patch.json", *(["--no-open", "--port", "0"] if web else [])]
        env = dict.fromkeys(("HOME", "DSH_HOME", "TMPDIR"), str(root))
        env |= {"PATH": os.defpath, "DSH_TELEMETRY_DISABLED": "1", "DEEPSEEK_API_KEY": "dummy"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started_s = time.perf_counter()
        with subprocess.Popen(command, cwd=root, env=env, stdin=subprocess.PIPE, **quiet) as dsh:
            assert dsh.wait(timeout=120) == -9
        return time.perf_counter() - started_s


def lab_s(setup: Setup) -> tuple[float, float]:
    """The boot, and the whole `with` block."""
    started_s = time.perf_counter()
    with Harness(setup) as dsh:
        dsh.start()
    return dsh.boot_ms / 1000, time.perf_counter() - started_s


def main() -> None:
    print(f"Medians of {RUNS} interleaved runs, in seconds")
    print(f"{'':14}{'bare':>7}{'boot':>7}{'in all':>8}{'boot/bare':>11}{'all/bare':>10}")
    for release, web in [*((release, False) for release in RELEASES), ("0.2.1rc2", True)]:
        setup = Setup(release=release, web=web)
        runs = [(bare_s(release, web), *lab_s(setup)) for _ in range(RUNS)]
        bare, boot, whole = map(median, zip(*runs, strict=True))
        name = f"{release} {'web' if web else 'sdk'}"
        print(f"{name:14}{bare:7.2f}{boot:7.2f}{whole:8.2f}{boot / bare:11.2f}{whole / bare:10.2f}")
    for profile in sys.argv[1:]:
        with reusing_copies():
            for which in ("first", "second", "third"):
                started_s = time.perf_counter()
                with Harness(Setup(release="0.1.2rc1", profile=Path(profile))) as dsh:
                    files = sum(dsh.copied.values())
                print(f"{which} copy of {files:,} files: {time.perf_counter() - started_s:.2f} s")


if __name__ == "__main__":
    main()
