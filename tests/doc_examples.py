"""Running the `sh` and `python` blocks of a page."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [(language, code) for language, code in found if language in languages]


def run_examples(page, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "DSH_HOME": str(folder / "home"), "PATH": path}
    for language, code in blocks(page, "sh", "python"):
        for script in code.splitlines() if language == "sh" else [code]:
            shell = "sh" if language == "sh" else sys.executable
            run = subprocess.run(
                [shell, "-c", script], cwd=folder, env=env, capture_output=True, text=True
            )
            # The home has a stalled and a poisoned session, and one timing is never certain.
            allowed = {0, 1} if script.startswith(("dshlab scan", "dshlab compare")) else {0}
            assert run.returncode in allowed, (script, run.stdout, run.stderr)
            assert "Traceback" not in run.stderr
