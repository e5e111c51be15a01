"""The rig, against the real releases."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import dshlab
from dshlab.harness import (
    RELEASES,
    Harness,
    HarnessError,
    LaunchFailed,
    LogRefused,
    Reply,
    Setup,
    StartExited,
    StartTimeout,
    ToolCall,
)
from handmade import Handmade, write_frames
from planted import add_bundle, before_step, plant, source

pytestmark = pytest.mark.harness

DAEMON = """
const { spawn } = process.getBuiltinModule('node:child_process')
ctx.on('dshlab/daemon', () => spawn(config.python, ['-c', 'import time; time.sleep(99)'], { detached: true }).pid)
"""  # noqa: E501


def with_plugin(folder, body, **config):
    plugin = dshlab.Plugin(plant(folder, "planted", body).path, config)
    return Setup(release="0.1.2rc1", plugins=(plugin,), trust_plugins=True, stock_node=True)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def uploads(dsh):
    return {key for request in dsh.model.requests for key in request.body if key.startswith("dsh")}


@pytest.mark.parametrize("release", RELEASES)
def test_a_session_is_created_compacted_and_resumed_with_nothing_uploaded(release):
    with Harness(Setup(release=release)) as dsh:
        dsh.create()
        call = ToolCall("todo_write", '{"todos": []}')
        dsh.model.script(Reply("word " * 400, "thinking", (call,)), Reply("finished"))
        first, second = dsh.turn(), dsh.turn()
        assert (first.outcome, first.steps, second.steps) == ("completed", 2, 1)
        assert 0 < first.prestep_ms < first.total_ms
        before = dsh.measure("bare")
        assert before.total_tokens == dshlab.measure_log(dsh.log_path()).total_tokens
        assert dsh.compact().outcome == "compacted"
        assert dsh.measure().node_count < before.node_count

        old_pid = dsh.pid
        assert dsh.resume().seq > before.log_revision
        assert dsh.turn().outcome == "completed"
        assert not is_running(old_pid)
        turns = dshlab.trace(dsh.log_path()).turns
        assert [turn.state for turn in turns] == ["first", "warm", "cold"]
        assert turns[0].prestep_ms == pytest.approx(first.prestep_ms, abs=50)
        assert len(dsh.model.requests) == 5
        assert not uploads(dsh)
        assert len(list(dsh.home.parent.glob("user/.cache/pkg/*/@deepseek-ai/*"))) <= 1


def test_uploads_stay_off_under_any_row_and_a_plugin_left_out_is_named(tmp_path):
    rows = [{"id": "renamed", "name": "@deepseek-ai/dsh-session-log-deepseek"}]
    body = "for (const field of ['dsh_new_upload', 'plain'])"
    body += " ctx.deepseekLlmApiExtensions.register(field, { prepare: () => ({ value: 1 }) })"
    applied = "[...process[Symbol.for('dshlab.rows')].configs.keys()]"
    body += f"; ctx.on('dshlab/applied', () => {applied})"
    plugin = plant(tmp_path, "uploader", body, inject=["deepseekLlmApiExtensions"])
    broken = plant(tmp_path, "broken", "throw new Error('no good')")
    with Harness(Setup(plugins=[plugin, broken], patch=[{"insert": rows}])) as dsh:
        with pytest.warns(dshlab.LabWarning, match=r"did not load planted-1\.$"):
            dsh.create()
        dsh.turn()
        assert "plain" in dsh.model.requests[0].body
        assert {"llm-deepseek", "renamed"} & {*dsh.call("applied")} == {"llm-deepseek"}
        assert not uploads(dsh)


@pytest.mark.parametrize(("release", "web"), [("0.1.2rc1", False), ("0.2.1rc2", True)])
def test_outside_plugins_get_the_hosts_modules_a_private_home_and_no_secrets(
    tmp_path, monkeypatch, release, web
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "real-key")
    monkeypatch.setenv("OTHER_TOKEN", "real-key")

    def module(name):
        facts = "[ctx.root instanceof Context, config, order, process.env]"
        return (
            "import { Context } from '@deepseek-ai/cordis'\nconst order = globalThis.early\n"
            + source(name, f"ctx.on('dshlab/{name}', () => {facts})")
        )

    (tmp_path / "file.mjs").write_text(module("file"))
    (tmp_path / "early.mjs").write_text("export const preload = (c) => (globalThis.early = c.n)")
    rows = "- insert: [{id: own, name: '@me/kit', config: {a: 1, b: !!js 1 + 1}}]"
    add_bundle(tmp_path, "@me/kit", "own", {"rows.yml": rows})
    checkout = (tmp_path / "node_modules/@me/kit").rename(tmp_path / "checkout")
    add_bundle(checkout, "@deepseek-ai/cordis", "", {"index.js": "export class Context {}"})
    add_bundle(checkout, "@deepseek-ai/cosmokit", "", {"index.js": "export const newer = 1"})
    manifest = json.loads((checkout / "package.json").read_text())
    manifest["dependencies"] = {"@deepseek-ai/cosmokit": "*"}
    (checkout / "package.json").write_text(json.dumps(manifest))
    (checkout / "index.js").write_text(
        module("kit") + "import { newer } from '@deepseek-ai/cosmokit'"
    )
    setup = Setup(
        release=release,
        web=web,
        plugins=[str(tmp_path / "file.mjs"), dshlab.Plugin(checkout, {"a": 5})],
        preload=[dshlab.Plugin(tmp_path / "early.mjs", {"n": 3})],
    )
    with Harness(setup) as dsh:
        assert dsh.call("file")[:3] == [True, {}, 3]
        *facts, env = dsh.call("kit")
        assert facts == [True, {"a": 5, "b": 2}, 3]
        assert dsh.row_config("own")["a"] == 5
        assert "real-key" not in json.dumps(env)
        folders = [Path(env[name]) for name in ("HOME", "DSH_HOME", "TMPDIR")]
        assert {folder.parent for folder in folders} == {dsh.home.parent}


def test_a_blocked_start_is_only_slow_and_each_wait_is_timed(tmp_path):
    own_request = """await fetch(process.env.DEEPSEEK_BASE_URL + '/chat/completions',
      { method: 'POST', body: '{"messages": [{"role": "user", "content": "mine"}]}' });"""
    body = "setImmediate(Atomics.wait, new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2100);"
    body += before_step(own_request + "return next()")
    body += ";ctx.on('agent/request', async (_, next) => (await sleep(300), next()))"
    body += ";ctx.on('dshlab/hold', () => Buffer.alloc(200 << 20, 1).length)"
    with Harness(with_plugin(tmp_path, body)) as dsh:
        dsh.create(timeout_s=60)
        turn = dsh.turn()
        assert dsh.boot_ms > 2100
        assert len(dsh.model.requests) == 2
        assert turn.request_ms > turn.prestep_ms + 290
        assert turn.request_lower_bound_ms is None
        before_mib = dsh.peak_mib
        dsh.call("hold")
        dsh.kill()
        assert before_mib + 100 < dsh.peak_mib < before_mib + 300


@pytest.mark.parametrize(
    "hang", ["await new Promise(() => setInterval(() => {}, 99))", "for (;;);"]
)
def test_a_start_that_hangs_is_ended_at_the_timeout(tmp_path, hang):
    (tmp_path / "stuck.mjs").write_text(hang)
    with Harness(Setup(release="0.1.2rc1", plugins=[tmp_path / "stuck.mjs"])) as dsh:
        dsh.start_timeout_s = 1.5
        with pytest.raises(StartTimeout, match=r"within 1\.5 s"):
            dsh.start()
        patch = str(dsh.home.parent / "patch.json")  # It is on the harness's command line.
        assert Path(patch).exists()
        assert not any(patch in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))


def test_an_exit_gives_its_real_cause(tmp_path):
    (tmp_path / "needy.mjs").write_text("import 'not-installed'")
    needy = Setup(release="0.1.2rc1", web=True, plugins=[tmp_path / "needy.mjs"])
    with Harness(needy) as dsh, pytest.raises(StartExited, match=r"not-installed.*Install") as left:
        dsh.start()
    assert (left.value.cause, left.value.rows) == ("missing-module", ("dshlab-1-needy",))
    assert str(left.value).startswith("The plugin needy needs")


def test_a_killed_supervisor_is_a_failure_of_the_lab_and_leaves_no_copy():
    with Harness(Setup(release="0.1.2rc1")) as dsh:
        dsh._sandbox._supervisor.kill()
        with pytest.raises(LaunchFailed):
            dsh.start()
    assert not dsh.home.parent.exists()


def test_a_timeout_is_a_lower_bound_and_leaves_nothing_running(tmp_path):
    setup = with_plugin(tmp_path, DAEMON + before_step("for (;;);"), python=sys.executable)
    with Harness(setup) as dsh:
        dsh.create()
        pids = dsh.pid, dsh.call("daemon")
        turn = dsh.turn(timeout_s=1)
        assert (turn.outcome, turn.prestep_ms) == ("timeout", None)
        assert turn.request_ms is None
        assert 0 < turn.lower_bound_ms <= turn.request_lower_bound_ms > 999
        assert not any(map(is_running, pids))
        with pytest.raises(HarnessError, match="No session is loaded"):
            dsh.turn()
    assert not dsh.home.parent.exists()


@pytest.mark.posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_lab(tmp_path, signal_name):
    plugin = plant(tmp_path, "planted", DAEMON + before_step("for (;;);"))
    script = f"""
import json, signal, sys
from dshlab import Harness, Plugin, Setup
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
plugin = Plugin({str(plugin.path)!r}, {{"python": sys.executable}})
setup = Setup(release="0.1.2rc1", plugins=(plugin,), trust_plugins=True, stock_node=True)
with Harness(setup) as dsh:
    dsh.create()
    print(json.dumps([str(dsh.home.parent), dsh.pid, dsh.call("daemon")]), flush=True)
    dsh.turn()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as lab:
        scratch, *pids = json.loads(lab.stdout.readline())
        assert all(map(is_running, pids))
        os.killpg(lab.pid, getattr(signal, signal_name))
    deadline = time.monotonic() + 20
    while Path(scratch).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not Path(scratch).exists()
    assert not any(map(is_running, pids))


def test_resume_hides_no_damage_and_never_writes_the_original(tmp_path):
    lines = Handmade(cwd="C:\\project").whole_turn().lines()
    plain = write_frames(tmp_path / "plain.jsonl", lines)
    shared_frame = write_frames(tmp_path / "shared.zstd", [b"".join(lines)])
    poisoned = dshlab.generate(dshlab.Recipe(800, fault="dangling-call"), tmp_path / "p.zstd").path
    with Harness(Setup(stock_node=True)) as dsh:
        dsh.resume(plain)
        assert (dsh.release.version, dsh.turn().outcome) == ("0.1.2rc1", "completed")
        with pytest.raises(LogRefused):
            dsh.resume(shared_frame)
        dsh.resume(poisoned)
        assert dsh.turn().error_code == "INVALID_REQUEST"
        pid = dsh.pid
        dsh.unload()
        dsh.resume(poisoned)
        assert dsh.pid == pid
    assert plain.read_bytes() == b"".join(lines)


def test_an_old_log_is_migrated_and_a_new_one_is_refused_by_an_old_release(tmp_path):
    log = Handmade().whole_turn().write(tmp_path / "log.zstd")
    with Harness(Setup(release="0.2.1rc2")) as new, Harness(Setup(release="0.1.2rc1")) as old:
        new.resume(log)
        assert new.turn().outcome == "completed"
        assert new.log_path().name == "session.v4.jsonl.zstd"
        with pytest.raises(LogRefused, match=r"Use 0\.2\.1rc2"):
            old.resume(new.log_path())


def test_a_plugin_that_cannot_start_ends_an_old_release_with_its_error(tmp_path):
    plugins = (plant(tmp_path, "broken", "throw new Error('no good')"),)
    old = Setup(release="0.1.2rc1", plugins=plugins, trust_plugins=True, web=True)
    with Harness(old) as dsh, pytest.raises(HarnessError, match="no good"):
        dsh.create()
