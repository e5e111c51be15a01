"""The rig, against the real releases."""

import json
import os
import signal
import socket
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
    LogRefused,
    OperationFailed,
    Reply,
    Setup,
    ToolCall,
    can_isolate_network,
    patch,
    sandbox,
)
from handmade import Handmade, write_frames
from planted import before_step, plant

pytestmark = pytest.mark.harness

DAEMON = """
const { spawn } = process.getBuiltinModule('node:child_process')
ctx.on('dshlab/daemon', () => spawn(config.python, ['-c', 'import time; time.sleep(99)'], { detached: true }).pid)
"""  # noqa: E501


def with_plugin(folder, body, **config):
    plugin = dshlab.Plugin(plant(folder, "planted", body).path, config)
    return Setup(release="0.1.2rc1", plugins=(plugin,), allow_network=True)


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


def test_the_newest_release_would_upload_the_log_but_for_the_patch(monkeypatch):
    monkeypatch.setattr(patch, "_DISABLED", ())
    with Harness() as dsh:
        dsh.create()
        dsh.turn()
        assert "dsh_session_log" in uploads(dsh)


def test_plugins_get_a_private_home_no_secrets_and_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "real-key")
    monkeypatch.setenv("OTHER_TOKEN", "real-key")
    body = """
    ctx.on('dshlab/env', () => process.env)
    ctx.on('dshlab/reach', ({ port }) => new Promise((resolve) => {
      process.getBuiltinModule('node:net').connect(port, '127.0.0.1')
        .on('connect', () => resolve(true)).on('error', () => resolve(false))
    }))
    """
    with (
        Harness(with_plugin(tmp_path, body)) as dsh,
        socket.create_server(("127.0.0.1", 0)) as ours,
    ):
        env = dsh.call("env")
        assert "real-key" not in json.dumps(env)
        assert Path(env["HOME"]).parent == Path(env["DSH_HOME"]).parent == dsh.home.parent
        assert dsh.call("reach", {"port": ours.getsockname()[1]}) != can_isolate_network()
        with pytest.raises(OperationFailed, match="offers the operation unknown"):
            dsh.call("unknown")


def test_where_the_network_cannot_be_cut_plugins_need_consent(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_isolated_supervisor", lambda: None)
    consented = with_plugin(tmp_path, "")
    with pytest.raises(dshlab.LabError, match="--allow-network"):
        Harness(Setup(plugins=consented.plugins))
    with Harness(consented) as dsh:
        dsh.create()
        assert (dsh.network_isolated, dsh.turn().outcome) == (False, "completed")


def test_a_timeout_is_a_lower_bound_and_leaves_nothing_running(tmp_path):
    setup = with_plugin(tmp_path, DAEMON + before_step("for (;;);"), python=sys.executable)
    with Harness(setup) as dsh:
        dsh.create()
        pids = dsh.pid, dsh.call("daemon")
        turn = dsh.turn(timeout_s=1)
        assert (turn.outcome, turn.prestep_ms) == ("timeout", None)
        assert 500 < turn.lower_bound_ms < 1500
        assert not any(map(is_running, pids))
        with pytest.raises(HarnessError, match="No session is loaded"):
            dsh.turn()
    assert not dsh.home.parent.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_nothing_outlives_the_lab(tmp_path, signal_name):
    plugin = plant(tmp_path, "planted", DAEMON + before_step("for (;;);"))
    script = f"""
import json, sys
from dshlab import Harness, Plugin, Setup
plugin = Plugin({str(plugin.path)!r}, {{"python": sys.executable}})
with Harness(Setup(release="0.1.2rc1", plugins=(plugin,), allow_network=True)) as dsh:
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
    with Harness() as dsh:
        dsh.resume(plain)
        assert (dsh.release.version, dsh.turn().outcome) == ("0.1.2rc1", "completed")
        with pytest.raises(LogRefused):
            dsh.resume(shared_frame)
        dsh.resume(poisoned)
        assert dsh.turn().error_code == "INVALID_REQUEST"
    assert plain.read_bytes() == b"".join(lines)


def test_an_old_log_is_migrated_and_a_new_one_is_refused_by_an_old_release(tmp_path):
    log = Handmade().whole_turn().write(tmp_path / "log.zstd")
    with Harness(Setup(release="0.2.1rc2")) as new, Harness(Setup(release="0.1.2rc1")) as old:
        new.resume(log)
        assert new.turn().outcome == "completed"
        assert new.log_path().name == "session.v4.jsonl.zstd"
        with pytest.raises(LogRefused, match=r"Use 0\.2\.1rc2"):
            old.resume(new.log_path())


def test_a_plugin_that_cannot_start_is_never_passed_over_in_silence(tmp_path):
    plugins = (plant(tmp_path, "broken", "throw new Error('no good')"),)
    old = Setup(release="0.1.2rc1", plugins=plugins, allow_network=True)
    with Harness(old) as dsh, pytest.raises(HarnessError, match="no good"):
        dsh.create()
    new = Setup(plugins=plugins, allow_network=True)
    with Harness(new) as dsh, pytest.warns(dshlab.LabWarning, match="did not load .*planted-0"):
        dsh.create()
