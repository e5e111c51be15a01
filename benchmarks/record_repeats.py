"""Record a DSH with a profile of yours again and again, and count the verdicts.

python benchmarks/record_repeats.py PROFILE_FOLDER OUT [--runs 30] [--release R] [--app sdk]

Each run boots, resumes a session and takes turns with tool calls. On healthy plugins, no run may
find a stall. Keep the cores busy with other work to try that under load. Recordings that are
already in OUT are only judged again.

There are no walls here. Start it inside `unshare -n`, with loopback up, to keep plugins offline.
"""

import argparse
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import dshlab
from dshlab.cli.output import say
from dshlab.harness import RELEASES, Reply, ToolCall
from dshlab.harness.home.placing import place
from dshlab.studies.recording.entry import judge_recording
from own_dsh import OwnDsh, own_dsh

TURNS = 3
STEPS = (
    Reply("Planning.", tool_calls=(ToolCall("todo_write", '{"todos": []}'),)),
    Reply("Reading.", tool_calls=(ToolCall("read", '{"file_path": "notes.txt"}'),)),
    Reply("Done."),
)
IDLE_MS = 3000  # Plugins put off some work until after the boot.


def use_profile(dsh: OwnDsh, profile: Path) -> None:
    shutil.copytree(profile, dsh.profile, symlinks=True, dirs_exist_ok=True)
    dsh.profile = dsh.home  # The driver goes in the home's patch, so the profile's own is kept.


def record_once(dsh: OwnDsh, log: Path, recording: Path) -> None:
    session_id = place(log, dsh.home, dsh.workspace, None).session_id
    (dsh.workspace / "notes.txt").write_text("A line.\n" * 100)
    dsh.model.requests.clear()
    dsh.model.script(*STEPS * TURNS)
    script = f"await open('{session_id}'); {'await turn(); ' * TURNS} await sleep({IDLE_MS})"
    run = dsh.run(script, recording)
    if run.returncode or len(dsh.model.requests) < TURNS * len(STEPS):
        shutil.rmtree(recording, ignore_errors=True)
        raise SystemExit(f"DSH did not take its turns:\n{run.stderr}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("profile", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--release", choices=RELEASES, default="0.1.2rc1")
    parser.add_argument("--app", choices=("sdk", "web"), default="web")
    args = parser.parse_args()
    verdicts: Counter[tuple[str, str]] = Counter()
    with (
        tempfile.TemporaryDirectory() as scratch,
        own_dsh(Path(scratch), args.release, args.app) as dsh,
    ):
        use_profile(dsh, args.profile)
        recipe = dshlab.Recipe(10_000, RELEASES[args.release].log_format)
        log = dshlab.generate(recipe, Path(scratch, "log.zstd")).path
        for number in range(1, args.runs + 1):
            recording, load = args.out.absolute() / f"{number:02}", ""
            if not recording.exists():
                record_once(dsh, log, recording)
                load = f"load {os.getloadavg()[0]:.1f}; "
            result = judge_recording(recording)
            verdicts[result.verdict, result.package or "no plugin"] += 1
            waits = " ".join(f"{wait.ms or 0:.0f}" for wait in result.waits)
            say(f"{recording.name} {result.verdict} ({load}waits {waits} ms): {result.summary}")
            for sentence in result.explanation:
                say(f"      {sentence}")
    for (verdict, package), runs in verdicts.items():
        say(f"{runs} {verdict}, {package}")
    return 0 if all(verdict == "clear" for verdict, _ in verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
