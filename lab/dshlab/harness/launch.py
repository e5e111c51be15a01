"""The command, environment and orders with which a harness process starts."""

import json
import os
from dataclasses import dataclass

from dshlab.harness.builds.build import Build
from dshlab.harness.home.private_home import PrivateHome
from dshlab.harness.options import Setup
from dshlab.harness.patch import patch_rows
from dshlab.harness.process import HarnessProcess


@dataclass(frozen=True, slots=True)
class BootOptions:
    """What a session asks of the process. One that needs other options needs a new process."""

    build: Build
    stock_node: bool
    compressed: bool


def launch(
    setup: Setup, private: PrivateHome, options: BootOptions, model_url: str
) -> HarnessProcess:
    sandbox, profile = private.sandbox, private.profile
    patch = sandbox.root / "patch.json"
    rows = patch_rows(setup, sandbox.home)
    patch.write_text(json.dumps(rows, default=os.fspath), encoding="utf-8")
    command = [
        *options.build.command(stock_node=options.stock_node),
        *("--profile", profile.name, "--patch", str(patch)),
        *(("--no-open", "--port", "0") if profile.is_web else ()),
    ]
    env = {"DEEPSEEK_API_KEY": "dummy", **setup.env, "DEEPSEEK_BASE_URL": model_url}
    code_folder = options.build.code_folder(stock_node=options.stock_node)
    compression = "zstd" if options.compressed else "none"
    orders = {
        "host": code_folder and str(code_folder.resolve()),
        "anchor": str(private.resolver) if setup.runs_foreign_code else None,
        "modules": [{"path": str(m.path), "config": dict(m.config)} for m in setup.preload],
        "logs": {"root": str(sandbox.home / "sessions"), "compression": compression},
        "hold": setup.hold_network,
        "runPrograms": setup.run_programs,
    }
    return HarnessProcess(sandbox, command, env, orders)
