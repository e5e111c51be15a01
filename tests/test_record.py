"""`dshlab record` as a user runs it: the command's contract, and that it does no harm."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

from dshlab import recorder
from dshlab.harness import Reply, ToolCall, install
from dshlab.log.errors import LabError, LabWarning
from dshlab.recorder.live import journals_in
from dshlab.studies.recording import entry
from dshlab.studies.recording.command import run_command
from dshlab.studies.recording.entry import judge_recording, record_rows
from own_dsh import own_dsh

RELEASE = "0.1.2rc1"
RECORD = [sys.executable, "-m", "dshlab", "record"]
SLOW_STEP = "ctx.on('agent/pre-step', async (_, next) => (await sleep(1200), next()))"
TURN = "await open(); await turn();"


def plugin(body, top=""):
    return f"{top}\nexport const name = 'culprit'\nexport async function apply(ctx) {{ {body} }}"


def node():
    return install(RELEASE, stock_node=True)[0]


def until(find, patience_s=40):
    deadline_s = time.monotonic() + patience_s
    while not (found := find()):
        assert time.monotonic() < deadline_s
        time.sleep(0.2)
    return found


@contextmanager
def killed_after(process):
    with process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                for each in [root, *root.children(recursive=True)]:
                    each.kill()


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """It takes most of the time of an answer, and has tests of its own."""
    monkeypatch.setattr(entry, "build_report", lambda folder: SimpleNamespace(html=None))


# The command


def test_streams_status_and_environment_pass_through(tmp_path):
    script = "import os, sys; print(input(), *sorted(os.environ)); sys.exit(7)"
    command = [sys.executable, "-c", script]
    env = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
    how = {"input": "hello\n", "text": True, "capture_output": True, "env": env, "cwd": tmp_path}
    bare = subprocess.run(command, **how)
    done = subprocess.run([*RECORD, "--json", "--", *command], **how)
    assert done.returncode == 7
    assert {*done.stdout.split()} == {*bare.stdout.split(), "NODE_OPTIONS"}
    assert json.loads(done.stderr.splitlines()[-1])["status"] == 7


@pytest.mark.posix
@pytest.mark.parametrize(("has_terminal", "status"), [(False, 8), (True, 9)])
def test_a_signal_is_passed_on_unless_the_terminal_sends_it_too(tmp_path, has_terminal, status):
    """The lab gets SIGINT and then SIGTERM. The status tells which reached the command first."""
    script = "trap 'exit 8' INT; trap 'exit 9' TERM; sleep 0.5; echo; while :; do sleep 0.05; done"
    keyboard, terminal = os.openpty()

    def as_a_shell_would():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
        if has_terminal:
            os.close(os.open(os.ttyname(terminal), os.O_RDWR))  # A new session takes it as its own.

    how = {"stdout": subprocess.PIPE, "cwd": tmp_path, "start_new_session": True}
    lab = subprocess.Popen([*RECORD, "--", "sh", "-c", script], preexec_fn=as_a_shell_would, **how)
    with os.fdopen(keyboard), os.fdopen(terminal), killed_after(lab):
        lab.stdout.readline()
        lab.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            lab.wait(0.5 if has_terminal else 20)
        lab.send_signal(signal.SIGTERM)
        assert lab.wait(20) == status


def test_a_callers_signal_handlers_are_kept_and_a_thread_may_record():
    command, before = [sys.executable, "-c", "raise SystemExit(5)"], signal.getsignal(signal.SIGINT)
    assert run_command(command, None) == 5
    assert signal.getsignal(signal.SIGINT) == before
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run_command, command, None).result() == 5


ENDINGS = {
    "exit": ("process.exit(7)", 7),
    "fatal signal": ("process.kill(process.pid)", -signal.SIGTERM),
    "handled signal": (
        "process.on('SIGTERM', () => setTimeout(process.exit, 1000, 7)).kill(process.pid)",
        7,
    ),
}


@pytest.mark.posix
@pytest.mark.harness
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_recorder_ends_with_the_process_and_no_sooner(tmp_path, ending):
    """In plain Node, which also lacks every interface of DSH."""
    code, status = ENDINGS[ending]
    recording = record_rows(tmp_path / "out").recording
    [live] = recording.glob("*/live.mjs")
    source = f"""require({json.dumps(str(live))}).attach({{}}); setTimeout(() => {{}}, 9000)
      setTimeout(() => {{ console.log(performance.now()); {code} }}, 1000)"""
    done = subprocess.run([node(), "-e", source], capture_output=True, text=True, timeout=20)
    assert (done.returncode, done.stderr) == (status, "")
    [journal] = journals_in(recording / "journal")
    [ended] = journal.notes["ended"]
    assert ended["at_ms"] > float(done.stdout) + 900 * (ending == "handled signal")
    assert "turns" in journal.instruments_off


def test_dsh_starts_before_the_scientific_stack_is_imported():
    script = "import sys, dshlab.cli.record; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "scipy", "pandas", "matplotlib"} & {*loaded}


def test_no_fault_of_ours_changes_the_status(tmp_path, monkeypatch):
    command = [sys.executable, "-c", "raise SystemExit(5)"]
    (tmp_path / "file").touch()
    with pytest.warns(LabWarning, match="without the recorder"):
        assert entry.record(command, tmp_path / "file" / "out").status == 5
    monkeypatch.setattr(entry, "read_processes", lambda folder: {}["unforeseen"])
    with pytest.warns(LabWarning, match="no answer"):
        assert entry.record(command, tmp_path / "out").status == 5


@pytest.mark.harness
def test_a_command_that_boots_nothing_is_left_alone(tmp_path):
    with own_dsh(tmp_path) as dsh:
        dsh.command.append("--dump-default-config")  # It refuses a patch.
        assert dsh.run("", tmp_path / "out").returncode == 0


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """One DSH, started by a wrapper script, whose plugin handles everything that is private."""
    folder = tmp_path_factory.mktemp("used") / "a b'c\"d 中文"
    with own_dsh(folder) as dsh:
        handle = f"""ctx.on('agent/pre-step', async (_, next) => {{
          await fetch('{dsh.env["DEEPSEEK_BASE_URL"]}/x?PRIVATE-query').catch(() => {{}})
          process.getBuiltinModule('child_process').execSync('sleep 0.1 # PRIVATE-command')
          await sleep(1000) // A busy machine would excuse the rest, which is all work.
          const pattern = new RegExp('(a+)+PRIVATE-pattern')
          for (const end = performance.now() + 600; performance.now() < end; )
            pattern.test('a'.repeat(18) + '!'.repeat(20))
          return next()
        }})"""
        dsh.add_plugin("culprit", plugin(handle))
        dsh.rows.append({"id": "culprit", "config": {"token": "PRIVATE-config"}})
        todos = json.dumps({"todos": [{"content": "PRIVATE-argument", "status": "pending"}]})
        dsh.model.script(Reply("PRIVATE-reply", tool_calls=(ToolCall("todo_write", todos),)))
        dsh.env |= {"DEEPSEEK_API_KEY": "PRIVATE-key", "NODE_OPTIONS": "--no-deprecation"}
        (own := folder / "own.json").write_text('[{"id": "driver", "config": {"own": 1}}]')
        wrapper = ["sh", "-c", 'NODE_OPTIONS="$NODE_OPTIONS --no-warnings" "$@"', "sh"]
        dsh.command = [*wrapper, *dsh.command, "--patch", str(own)]
        script = """await open(); await turn('PRIVATE-message')
          const env = `${process.getBuiltinModule('child_process').execSync('env')}`
          process.once('SIGUSR2', () => process.exit(7))
          console.log('SEEN', JSON.stringify({ env, pid: process.pid, ...ctx.fiber.config }))
          await sleep(60000)"""
        with killed_after(dsh.start(script, folder / "out")) as process:
            seen = json.loads(next(line for line in process.stdout if line.startswith("SEEN"))[4:])
            processes = [psutil.Process(process.pid), psutil.Process(seen["pid"])]
            sockets = [each for one in processes for each in one.net_connections()]
            processes[1].send_signal(signal.SIGUSR2)
            status, out, err = process.wait(60), process.stdout.read(), process.stderr.read()
    return SimpleNamespace(**locals())


@pytest.mark.posix
@pytest.mark.harness
@pytest.mark.xdist_group("used")
class TestAUsedDsh:
    def test_the_answer_goes_to_stderr(self, used):
        assert used.status == 7
        assert "culprit kept you waiting" in used.err
        assert "culprit" not in used.out
        assert "debugger" not in used.err
        assert "could not measure" not in used.err

    def test_the_users_options_count_and_ours_are_gone(self, used):
        env = dict(line.partition("=")[::2] for line in used.seen["env"].splitlines())
        assert env["NODE_OPTIONS"].split() == ["--no-deprecation", "--no-warnings"]
        assert not [name for name in env.keys() - used.dsh.env.keys() if "DSHLAB" in name]
        assert used.seen["own"] == 1

    def test_there_is_no_port_and_no_network(self, used):
        model_port = int(used.dsh.env["DEEPSEEK_BASE_URL"].split(":")[2].split("/")[0])
        assert all(each.raddr and each.raddr.port == model_port for each in used.sockets)

    def test_nothing_private_is_kept(self, used):
        files = [file for file in (used.folder / "out").rglob("*") if file.is_file()]
        assert any(b'"RegExp"' in file.read_bytes() for file in files)
        assert not [file.name for file in files if b"PRIVATE" in file.read_bytes()]

    def test_nothing_is_written_outside_the_recording(self, used):
        names = {path.name for path in (*used.folder.iterdir(), *used.folder.glob(".cache/*"))}
        assert names <= {"dsh", "project", "out", "own.json", ".cache", "pkg"}  # DSH makes `pkg`.
        assert not list(used.dsh.workspace.iterdir())

    def test_a_full_disk_still_leaves_the_answer(self, used, monkeypatch):
        def fail(folder):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr(entry, "build_report", fail)
        with pytest.warns(LabWarning, match="not saved"):
            assert judge_recording(used.folder / "out").culprit == "culprit"


# Hangs

NEVER = "new Promise(() => setInterval(() => {}, 1000))"
PROGRAM = "process.getBuiltinModule('child_process').execFileSync('sleep', ['60'])"
HANGS = {
    "loop": plugin("setTimeout(function spin() { for (;;); }, 1500)"),
    "promise": plugin(f"ctx.on('agent/pre-step', () => {NEVER})"),
    "program": plugin(f"ctx.on('agent/pre-step', () => {PROGRAM})"),
    "apply": plugin(f"await {NEVER}"),
    "import": plugin("", top=f"await {NEVER}"),
}


@pytest.mark.posix
@pytest.mark.harness
@pytest.mark.parametrize("hang", HANGS)
def test_a_hang_is_named_while_it_lasts_and_after_a_kill(tmp_path, hang):
    def is_named():
        with suppress(LabError):
            answer = judge_recording(tmp_path / "out", tmp_path / "answer")
            return (answer.verdict, answer.culprit) == ("hangs", "culprit")

    with own_dsh(tmp_path) as dsh:
        dsh.add_plugin("culprit", HANGS[hang])
        with killed_after(dsh.start(f"{TURN} await sleep(60000)", tmp_path / "out")):
            until(is_named)
    assert is_named()


# Missing interfaces

RENAMING = """require('node:module').registerHooks({ load(url, context, next) {
  const loaded = next(url, context)
  if (!url.includes('/@deepseek-ai/') || loaded.format !== 'module') return loaded
  return { ...loaded, source: `${loaded.source}`.replace(/%s/g, '$&Renamed') }
} })"""


def without_interfaces(folder, pattern):
    """A DSH in which those names are spelled differently, as in a later release."""
    with own_dsh(folder) as dsh:
        (folder / "rename.cjs").write_text(RENAMING % pattern)
        dsh.command = [*install(RELEASE, stock_node=True), "--profile", "sdk"]
        dsh.env["NODE_OPTIONS"] = f"--require {json.dumps(str(folder / 'rename.cjs'))}"
        dsh.add_plugin("culprit", plugin("ctx.on('agent/pre-step', (_, next) => next())"))
        done = dsh.run(f"{TURN} process.exit(7)", folder / "out")
    return done, judge_recording(folder / "out")


@pytest.mark.harness
@pytest.mark.parametrize(
    ("pattern", "lost"),
    [
        (
            r"\b(_hooks|_runner|internal.service)\b",
            ["listeners", "loading", "service calls", "the model"],
        ),
        ('_initTask|session.event(?=")', ["loading", "turns"]),
        (r"\b_execute\b|(?<=(iber\??|this)\.)entry\b", ["listeners", "loading"]),
    ],
)
def test_without_an_interface_dsh_runs_and_the_answer_says_so(tmp_path, pattern, lost):
    done, answer = without_interfaces(tmp_path, pattern)
    assert done.returncode == 7
    assert answer.verdict == "inconclusive"
    assert [name for name in lost if name in answer.summary] == lost


# The pasted row


def follow(rows):
    """Do as the instruction says. Returns what the file holds once the text is taken out again."""
    file, words = rows["patch_file"], rows["instruction"]
    before = Path(file).read_text() if Path(file).exists() else ""
    if "before column" in words:
        at = int(words.rstrip(":").split()[-1]) - 1
        after = before[:at] + rows["paste"] + before[at:]
    else:
        after = before.replace("[]", "") + rows["paste"]
    Path(file).write_text(after)
    left = after.replace(rows["paste"], "")
    assert "write `[]`" in rows["removal"]
    return left if yaml.safe_load(left) else left + "[]"


@pytest.mark.parametrize("before", [None, "[]\n", "# Mine\n- id: a\n", '[{"id": "a"}]'])
def test_rows_can_be_pasted_and_taken_out(cli, tmp_path, monkeypatch, before):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("DSH_HOME", str(home))
    if before:
        (home / "cordis.patch.yml").write_text(before)
    rows = cli("record", "--rows", "--json").json
    assert [file.read_text() for file in home.iterdir()] == [before] * bool(before)
    assert Path(rows["recording"]).is_dir()
    own = yaml.safe_load(before or "[]")
    assert yaml.safe_load(follow(rows)) == own
    assert yaml.safe_load(Path(rows["patch_file"]).read_text()) == own + yaml.safe_load(
        rows["patch"]
    )
    again = cli("record", "--rows", "--json", "--out", rows["recording"])
    assert "earlier row" in again.err
    assert again.json["patch"] != rows["patch"]  # Some releases refuse a repeated id.


def pasted(dsh, monkeypatch, out):
    monkeypatch.setenv("DSH_HOME", str(dsh.home))
    rows = record_rows(out)
    assert rows.patch_file == dsh.home / "cordis.patch.yml"
    return rows


@pytest.mark.harness
def test_a_row_pasted_into_a_running_dsh_names_the_culprit(tmp_path, monkeypatch):
    with own_dsh(tmp_path, app="web") as dsh:
        rows = pasted(dsh, monkeypatch, tmp_path / "out")
        dsh.add_plugin("culprit", plugin(SLOW_STEP))
        paste = f"""await sleep(500); const fs = process.getBuiltinModule('fs')
          fs.writeFileSync({json.dumps(str(rows.patch_file))}, {json.dumps(rows.paste)})
          for (let n = 0; n < 200 && !process[Symbol.for('dshlab.readings')]; n++) await sleep(50)
          await sleep(300);"""
        assert dsh.run(paste + TURN).returncode == 0
    answer = judge_recording(rows.recording)
    assert [stall.culprit for stall in answer.stalls] == ["culprit"]
    assert "the boot" in " ".join(answer.explanation)


@pytest.mark.harness
def test_an_old_or_deleted_recording_does_not_stop_dsh(tmp_path, monkeypatch):
    with own_dsh(tmp_path) as dsh:
        deleted = pasted(dsh, monkeypatch, tmp_path / "deleted")
        deleted.recording.rename(tmp_path / "elsewhere")
        over_a_week_ago_s = time.time() - 7 * 86_400 - 60
        with monkeypatch.context() as past:
            past.setattr(time, "time", lambda: over_a_week_ago_s)
            old = pasted(dsh, monkeypatch, tmp_path / "old")
        old.patch_file.write_text(deleted.paste + old.paste)
        assert dsh.run(f"{TURN} process.exit(7)").returncode == 7
    assert not (old.recording / "journal").exists()
    assert not deleted.recording.exists()


@pytest.mark.harness
def test_the_labs_copy_of_a_profile_does_not_record(tmp_path):
    rows = record_rows(tmp_path / "out")
    [live] = rows.recording.glob("*/live.mjs")
    source = f"require({json.dumps(str(live))}).attach({{}})"
    env = {**os.environ, "DSHLAB_PRELOAD": "{}"}  # As in every process that the lab starts.
    subprocess.run([node(), "-e", source], env=env, check=True, timeout=20)
    assert not (rows.recording / "journal").exists()


# The files

EPISODES = """
import { Episodes, reserveRoom } from %s
const episodes = new Episodes('./1-1')
reserveRoom('./1-1')
const second = (costMs, name, bytes) => episodes.add([{ name, pad: 'x'.repeat(bytes) }], [], costMs)
"""


def write_episodes(folder, script, wrapper=()):
    module = Path(recorder.__file__).with_name("plugins") / "episodes.mjs"
    source = EPISODES % json.dumps(module.as_uri()) + script
    subprocess.run([*wrapper, node(), "--input-type=module", "-e", source], cwd=folder, check=True)


@pytest.mark.harness
def test_the_size_is_bounded_and_the_worst_stall_stays(tmp_path):
    freeze = "for (const ms of [0, 1000, 1000, 0]) second(ms, 'freeze', 50_000);"
    write_episodes(tmp_path, freeze + "for (let n = 0; n < 1500; n++) second(350, 'work', 50_000)")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 45 * 2**20
    assert any(b'"freeze"' in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.posix
@pytest.mark.harness
def test_what_did_not_fit_on_the_disk_is_noted(tmp_path):
    small_disk = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh"]
    write_episodes(tmp_path, "second(1000, 'freeze', 50_000)", small_disk)
    assert json.loads((tmp_path / "1-1.jsonl").read_text())["kind"] == "off"
