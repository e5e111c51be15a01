"""The wheels that `.ci/wine` downloads, since Wine gets no network."""

import sys
import tomllib
from pathlib import Path

from dshlab.harness.builds.releases import RELEASES, STOCK_NODE

if sys.argv[1] == "lab":
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    for_tests = ["grimp", "hypothesis", "markdown-it-py", "playwright", "pytest", "pytest-xdist"]
    # pip reads markers for the system that it runs on, so it misses what only Windows needs.
    for_windows = ["colorama", "tzdata"]
    print(*project["dependencies"], *for_tests, *for_windows, sep="\n")
else:
    for wheel in (STOCK_NODE, *(release.wheel for release in RELEASES.values())):
        print(f"{wheel.project}=={wheel.version}")
