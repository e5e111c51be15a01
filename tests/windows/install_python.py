"""Put conda-forge's Python for Windows in the given folder, for `.ci/wine`."""

import asyncio
import sys

from rattler import Platform, install, solve


async def install_python(folder):
    windows = Platform("win-64")
    packages = await solve(["conda-forge"], ["python=3.12"], platforms=[windows, "noarch"])
    await install(packages, folder, platform=windows, show_progress=False)


asyncio.run(install_python(sys.argv[1]))
