"""A DSH as a user runs it: no walls and no probe, in a home of its own, against the mock model.

A small plugin drives it. It is given a script, as JavaScript, and ends DSH when that is done.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dshlab.harness import install
from dshlab.harness.model.mock import MockModel, serving

HELPERS = """
const burn = (ms) => { for (const end = performance.now() + ms; performance.now() < end; ); }
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
"""
DRIVER = """
export const name = 'driver'
export const inject = ['agents']
const agentOptions = { provider: 'deepseek-official', model: 'deepseek-v4-flash' }
export function apply(ctx) {
  let agent, count = 0
  async function open(resumeSessionId) {
    const presets = ctx.get('agentPresets')
    const setup = presets && (async (own) => void (await presets.mount(own, 'standard')))
    const fresh = { sessionId: `s${process.pid}-${count++}`, meta: { cwd: process.cwd() } }
    const how = { agentOptions, setup, ...(resumeSessionId ? { resumeSessionId } : fresh) }
    agent = (await ctx.agents[resumeSessionId ? 'resume' : 'create'](how)).agent
  }
  function turn(text = 'Continue.') {
    const content = [{ type: 'text', text }]
    agent.followup({ id: `m${count++}`, role: 'user', content, source: { kind: 'user' } })
    return agent.whenIdle()
  }
  const url = (path) => `http://127.0.0.1:${ctx.get('webServer').port}${path}`
  const play = async () => { await sleep(100); %s }
  ctx.get('appReady').onReady(() => void play().then(() => process.exit(0)))
}
"""
_OFF = ("session-log-deepseek", "plugin-package-inventory-deepseek", "session-title-llm")


class OwnDsh:
    driver = DRIVER

    def __init__(self, folder: Path, model: MockModel, url: str, release: str, app: str) -> None:
        self.model, self.home, self.workspace = model, folder / "dsh", folder / "project"
        self.profile = self.home / "profiles" / app
        self.profile.mkdir(parents=True)
        self.workspace.mkdir()
        bundles = ["@deepseek-ai/dsh-base", f"@deepseek-ai/dsh-{app}-app"]
        manifest = {"dsh": {"profile": {"bundles": bundles}}}
        (self.profile / "package.json").write_text(json.dumps(manifest))
        self.rows: list[dict] = [{"id": row, "disabled": True} for row in _OFF]
        if (release, app) == ("0.2.1rc2", "web"):  # The wheel lacks their modules.
            self.rows += [
                {"id": r, "disabled": True} for r in ("workspace-controller", "office-to-pdf")
            ]
        self.command = [*install(release, stock_node=app == "web"), "--profile", app]
        self.command += ["--no-open", "--port", "0"] * (app == "web")
        kept = ("PATH", "SYSTEMROOT", "DSHLAB_CACHE", "MPLCONFIGDIR")
        self.env = {name: os.environ[name] for name in kept if name in os.environ} | {
            **dict.fromkeys(("HOME", "USERPROFILE"), str(folder)),
            "DSH_HOME": str(self.home),
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_API_KEY": "dummy",
            "DEEPSEEK_BASE_URL": url,
        }

    def add_plugin(self, name: str, source: str) -> None:
        (self.profile / f"{name}.mjs").write_text(HELPERS + source, encoding="utf-8")
        if (row := {"insert": [{"id": name, "name": f"./{name}.mjs"}]}) not in self.rows:
            self.rows.append(row)
        (self.profile / "cordis.patch.yml").write_text(json.dumps(self.rows))

    def start(self, script: str, recording: Path | None = None) -> subprocess.Popen:
        """With `recording`, under `dshlab record`. Its stdin must stay open while it runs."""
        self.add_plugin("driver", self.driver % script)
        record = [sys.executable, "-m", "dshlab", "record", "--out", str(recording), "--"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = record * bool(recording) + self.command
        # On Windows, DSH writes UTF-8 and the lab writes in the code page.
        how = {"env": self.env, "cwd": self.workspace, "errors": "replace"}
        return subprocess.Popen(command, **how, **pipes)

    def run(self, script: str, recording: Path | None = None) -> subprocess.CompletedProcess:
        with self.start(script, recording) as process:
            held, process.stdin = process.stdin, None  # The SDK server ends with its input.
            with held:
                out, err = process.communicate(timeout=600)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@contextmanager
def own_dsh(folder: Path, release: str = "0.1.2rc1", app: str = "sdk") -> Iterator[OwnDsh]:
    model = MockModel()
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(model, listener) as url:
        yield OwnDsh(folder, model, url, release, app)
