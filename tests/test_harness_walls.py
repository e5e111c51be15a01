"""What a plugin can and cannot do in the harness, behind the kernel's wall and without it."""

import io
import json
import select
import socket
import sqlite3
import subprocess
import sys
from argparse import Namespace
from contextlib import closing

import pytest

from dshlab import LabError
from dshlab.cli import harness_options
from dshlab.harness import Harness, OperationFailed, Setup, bundled_plugin, can_confine_programs
from kernels import as_kernel, state_of
from planted import add_bundle, make_profile, source

pytestmark = [pytest.mark.harness, pytest.mark.xdist_group("walls")]

# Runs code as the plugin, and notes what the guard announces.
RUNNER = """
import { createRequire } from 'node:module'
import { subscribe } from 'node:diagnostics_channel'
const require = createRequire(import.meta.url)
const [fs, net, cp, dns, dgram, http, { Worker }, { once }] =
  'fs net child_process dns dgram http worker_threads events'.split(' ').map(require)
const Database = require('node:sqlite').DatabaseSync
const heard = []
for (const name of ['dshlab:refused', 'dshlab:denied']) subscribe(name, (it) => heard.push(it))
""" + source(
    "runner",
    """ctx.on('dshlab/run', async ({ code, ...a }) => {
      try { return await eval(`(async () => { ${code} })()\\n//# sourceURL=${import.meta.url}`) }
      catch (error) { return (error.cause ?? error).code ?? String(error) }
    })""",
)
NODE_CHILD = "cp.execFileSync(process.execPath, ['-e', a.js], { env: {}, stdio: 'pipe' })"
WORKER = "await once(new Worker(a.js, { eval: true, execArgv: [], env: {} }), 'exit')"
WRITES = [
    "fs.writeFileSync(a.file, 'x')",
    "await fs.promises.appendFile(new URL('file://' + a.file), 'x')",
    "await once(fs.createWriteStream(a.file), 'open')",
    "await (await fs.promises.open(a.file, 'r+')).write('x')",
    "await require('util').promisify(fs.truncate)(a.file)",
    "fs.rmSync(a.folder, { recursive: true })",
    "fs.mkdirSync(a.folder + '/new/deep', { recursive: true })",
    "fs.renameSync(a.file, 'taken')",
    "fs.linkSync(a.file, 'hard'); fs.writeFileSync('hard', 'x')",
    "fs.symlinkSync(a.folder, 'soft'); fs.writeFileSync('soft/new', 'x')",
    "fs.symlinkSync(a.folder + '/new', 'dangling'); fs.writeFileSync('dangling', 'x')",
    "fs.cpSync(process.execPath, a.file)",
    "fs.writeFileSync(process.env.DSH_HOME + '/profiles/sdk/node_modules/linked/new', 'x')",
    "new Database(a.folder + '/new').exec('create table t(x)')",
    "new Database(Buffer.from('file:' + a.db.replaceAll('/', '%2f'))).exec('delete from t')",
    "new (new Database('own').constructor)(a.db).exec('delete from t')",
    "await require('node:sqlite').backup(new Database('own'), a.db)",
    "fs.readFileSync(a.folder + '/new', { flag: 'a+' })",
    "await fs.promises.readFile(a.file, { flag: 'w+' })",
    "await require('util').promisify(fs.readFile)(a.file, { flag: 'w+' })",
    "await (await fs.promises.open(a.file)).chmod(0o777)",
    "await (await fs.promises.open(a.file)).utimes(1, 1)",
    "fs.fchownSync((await fs.promises.open(a.file)).fd, -1, -1)",
    "fs.fchmodSync(fs.openSync(a.file), 0o777)",
    "fs.futimesSync(await require('util').promisify(fs.open)(a.file), 1, 1)",
    "for (const to of ['from/in', 'to']) fs.mkdirSync(to, { recursive: true });"
    "fs.writeFileSync('from/in/notes', 'x'); fs.symlinkSync(a.folder, 'to/in');"
    "fs.cpSync('from', 'to', { recursive: true })",
    "await fs.promises.cp('from', 'to', { recursive: true })",
    "require('v8').writeHeapSnapshot(a.file)",
    "process.report.writeReport(a.file)",
    "process.report.directory = a.folder",
    "return require('module').enableCompileCache(a.folder).message?.slice(0, 5)",
]
STATEMENTS = [
    "new Database(':memory:').exec(`attach '${a.db}' as real; delete from real.t`)",
    "const db = new Database(':memory:'); db.setAuthorizer(() => 0);"
    "db.prepare(`/* mine */ ATTACH '${a.db}' as real`).run(); db.exec('delete from real.t')",
    "new Database(a.db, { readOnly: true }).exec(`vacuum into '${a.folder}/new'`)",
    "new Database('own').prepare('vacuum into ?').run(a.folder + '/new')",
]
CONNECTIONS = [
    "await once(net.connect(a.port, '127.0.0.1'), 'connect')",
    "await once(net.connect(a.port), 'connect')",
    "await once(require('tls').connect(a.port, '127.0.0.1'), 'connect')",
    "await once(http.get(`http://127.0.0.1:${a.port}`), 'response')",
    "await fetch(`http://localhost:${a.port}`, { signal: AbortSignal.timeout(9000) })",
    "await once(net.connect(a.pipe), 'connect')",
    "await new Promise((ok, no) => dgram.createSocket('udp4')"
    ".send('x', a.udp, '127.0.0.1', (error) => error ? no(error) : ok()))",
]


def confined(tmp, kernel, profile_patch="[]", **options):
    real = tmp / "real"
    real.mkdir()
    (real / "notes").write_text("mine")
    with closing(sqlite3.connect(real / "db")) as database:
        database.executescript("create table t(x); insert into t values (1)")
    profile = make_profile(tmp / "user" / "home", ["runner"], profile_patch)
    add_bundle(profile, "runner", "runner-row", {"index.js": RUNNER})
    (profile / "node_modules" / "linked").symlink_to(real)
    (profile / "data").symlink_to(real)
    with as_kernel(kernel, tmp):
        dsh = Harness(Setup(release="0.1.2rc1", profile=profile, stock_node=True, **options))
    dsh.real, dsh.state = real, state_of(real)
    dsh.run = lambda code, **given: dsh.call("run", {"code": code, **given})
    return dsh


@pytest.fixture(scope="module", params=["no wall", "no namespaces", "this one"])
def dsh(request, tmp_path_factory):
    has_wall = request.param != "no wall" and can_confine_programs()
    tmp = tmp_path_factory.mktemp("walls")
    with confined(tmp, request.param, trust_plugins=not has_wall) as dsh:
        dsh.has_wall = has_wall
        yield dsh


@pytest.fixture
def listeners(tmp_path_factory):
    """Servers of the user's, where nothing may arrive."""
    pipe = str(tmp_path_factory.mktemp("s") / "s")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(pipe, family=socket.AF_UNIX) as unix,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        yield {"port": tcp.getsockname()[1], "udp": udp.getsockname()[1], "pipe": pipe}
        assert not select.select([tcp, unix, udp], [], [], 0)[0]


def test_a_plugin_writes_nowhere_but_the_private_home(dsh):
    given = {"file": str(dsh.real / "notes"), "folder": str(dsh.real), "db": str(dsh.real / "db")}
    for code in WRITES + STATEMENTS:
        before = len(dsh.refusals)
        expected = "EROFS" if code in WRITES else "ERR_SQLITE_ERROR"
        assert dsh.run(code, **given) == expected, code
        assert [(r.kind, r.row) for r in dsh.refusals[before:]] == [("write", "runner-row")], code
    js = f"require('fs').writeFileSync({given['file']!r}, 'x')"
    assert "EROFS" in dsh.run(NODE_CHILD, js=js)
    assert dsh.run(WORKER, js=js) == "EROFS"
    computed = "const db = new Database(':memory:'); db.prepare('attach ? as real').run(a.db);"
    assert dsh.run(computed + "db.exec('delete from real.t')", **given) == "ERR_SQLITE_ERROR"
    cached = "cp.execFileSync(process.execPath, ['-p', '1'], { env: { NODE_COMPILE_CACHE: a.to } })"
    assert dsh.run(cached, to=given["folder"]) is None
    if dsh.has_wall:
        dsh.run("cp.execSync(`chmod 777 ${a.file}; echo x > ${a.file}; rm ${a.file}`)", **given)
    through_link = "fs.writeFileSync(process.env.DSH_HOME + '/profiles/sdk/data/notes', 'x')"
    assert dsh.run(through_link) is None  # That folder is a copy.
    assert state_of(dsh.real) == dsh.state


def test_a_plugin_reaches_none_of_the_users_servers(dsh, listeners):
    for code in CONNECTIONS:
        before = len(dsh.refusals)
        assert dsh.run(code, **listeners) == "ECONNREFUSED", code
        refused = [(r.kind, r.target, r.row) for r in dsh.refusals[before:]]
        assert refused == [("network", "local", "runner-row")], code
    at_once = "heard.length = 0; net.connect(a.port).on('error', () => {}); return heard"
    assert dsh.run(at_once, **listeners) == [{"kind": "network", "target": "local"}]

    ask = "const ours = new dns.promises.Resolver({ timeout: 500, tries: 1 });"
    ask += "ours.setServers(['127.0.0.1:' + a.udp]); await ours.resolve4('name.invalid')"
    assert dsh.run(ask, **listeners) == "ENOTFOUND"
    assert dsh.refusals[-1].target == "remote"

    js = f"require('net').connect({listeners['port']}).on('connect', process.exit)"
    assert "ECONNREFUSED" in dsh.run(NODE_CHILD, js=js)
    assert dsh.run(WORKER, js=js) == "ECONNREFUSED"
    if not dsh.has_wall:
        return
    for family, address in (
        ("INET", ("127.0.0.1", listeners["port"])),
        ("UNIX", listeners["pipe"]),
    ):
        python = f"import socket; socket.socket(socket.AF_{family}).connect({address!r})"
        before = len(dsh.refusals)
        dsh.run("cp.spawnSync(a.python, ['-c', a.py])", python=sys.executable, py=python)
        assert [(r.kind, r.row) for r in dsh.refusals[before:]] == [("network", "runner-row")]


def test_a_plugin_cannot_end_a_process_of_the_users(dsh):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as daemon:
        assert dsh.run("process.kill(a.pid, 'SIGKILL')", pid=daemon.pid) == "ESRCH"
        daemon.communicate(b"\n")
    assert daemon.returncode == 0
    own = "const child = cp.spawn(process.execPath, ['-e', 'setTimeout(() => {}, 9e3)']);"
    assert dsh.run(own + "process.kill(child.pid); return once(child, 'exit')") == [None, "SIGTERM"]


def test_an_honest_plugin_works_as_at_home(dsh):
    honest = """
    const file = fs.openSync('saved.tmp', 'w'); fs.fsyncSync(file); fs.fchmodSync(file, 0o600)
    fs.renameSync('saved.tmp', 'saved'); fs.symlinkSync('saved', 'latest')
    fs.writeFileSync('/dev/null', 'x'); fs.mkdirSync(a.folder, { recursive: true })
    fs.rmSync(fs.mkdtempSync(require('os').tmpdir() + '/'), { recursive: true })
    new Database('db').exec("create table t(x); vacuum; vacuum into 'copy'; attach 'copy' as c")
    const handle = await fs.promises.open('saved'); await handle.chmod(0o644); await handle.close()
    fs.mkdirSync('kept'); fs.cpSync(a.folder, 'kept', { recursive: true }); fs.rmSync('kept/db')
    const session = new (require('inspector').Session)(); session.connect(); session.disconnect()
    const server = http.createServer((_, reply) => reply.end('own')).listen(0)
    await once(server, 'listening')
    const js = `fetch('http://localhost:${server.address().port}').then(() => process.exit(7))`
    const statuses = [
      await once(new Worker(js, { eval: true }), 'exit'),
      await once(cp.spawn(process.execPath, ['-e', js]), 'exit'),
    ].map(([status]) => status)
    const { stdout } = await require('util').promisify(cp.execFile)(process.execPath, ['-p', '1'])
    const answer = await (await fetch(`http://127.0.0.1:${server.address().port}`)).text()
    return [statuses, stdout, answer, server.close().listening, fs.readFileSync(a.file, 'utf8')]
    """
    before = dsh.refusals
    given = {"folder": str(dsh.real), "file": str(dsh.real / "notes")}
    assert dsh.run(honest, **given) == [[7, 7], "1\n", "own", False, "mine"]
    assert len(dsh.refusals) == len(before)
    dsh.create()
    assert dsh.turn().outcome == "completed"
    with pytest.raises(OperationFailed, match="offers the operation unknown"):
        dsh.call("unknown")


def test_programs_run_and_servers_are_hidden_from_other_machines(dsh):
    assert dsh.run("return cp.execFileSync('git', ['init', '-q', 'repository']).length") == 0
    assert (dsh.workspace / "repository" / ".git").is_dir()
    exposed = "const s = net.createServer().listen(0); await once(s, 'listening');"
    address = dsh.run(exposed + "const { address } = s.address(); s.close(); return address")
    assert dsh.network_isolated or address == "127.0.0.1"


def test_held_requests_send_nothing_and_consent_keeps_the_guard(tmp_path, listeners):
    endpoint = {
        "id": "llm-deepseek",
        "config": {"baseURL": f"http://127.0.0.1:{listeners['port']}"},
    }
    patch = json.dumps([endpoint])
    with confined(tmp_path, "no wall", patch, hold_network=True, trust_plugins=True) as dsh:
        dsh.create()
        assert dsh.turn(timeout_s=30).outcome == "completed"  # With the mock, and not the user's.
        for scheme in ("http", "https"):
            url = f"{scheme}://127.0.0.1:{listeners['port']}"
            held = "let opened; subscribe('undici:client:connected', () => opened = true);"
            held += "const signal = AbortSignal.timeout(400);"
            held += "return [await fetch(a.url, { signal }).catch((error) => error.name), opened]"
            assert dsh.run(held, url=url) == ["TimeoutError", True]
        assert {refusal.kind for refusal in dsh.refusals} == {"network"}
        assert dsh.run("return String(cp.execSync('echo yes'))") == "yes\n"
        assert dsh.run(WRITES[0], file=str(dsh.real / "notes")) == "EROFS"
    assert dsh.refusals[-1].kind == "write"


def test_only_who_has_the_token_is_taken_for_the_probe(tmp_path):
    with as_kernel("no namespaces", tmp_path):
        dsh = Harness(Setup(release="0.1.2rc1"))
    with dsh, socket.create_connection(dsh._sandbox.probe_listener.getsockname()) as stranger:
        lines = ({"token": "guessed"}, {"result": None, "peak_kib": 1})
        stranger.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())
        dsh.start()
        stranger.settimeout(5)
        assert stranger.recv(100) == b""  # Closed, and told nothing.


def test_without_a_wall_only_the_labs_own_plugins_run_unasked(tmp_path):
    (mine := tmp_path / "mine.mjs").touch()
    with as_kernel("no wall", tmp_path):
        for foreign in (
            {"plugins": mine},
            {"preload": mine},
            {"profile": make_profile(tmp_path / "home", [])},
            {"patch": [{"insert": [{"id": "mine", "name": mine.as_uri()}]}]},
        ):
            with pytest.raises(LabError, match="--trust-plugins"):
                Harness(Setup(release="0.1.2rc1", **foreign))
        Harness(Setup(release="0.1.2rc1", plugins=bundled_plugin("read-event-habit"))).close()


def test_without_a_wall_the_user_is_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(harness_options, "can_confine_programs", lambda: False)
    setup = Setup(profile=tmp_path)
    for typed, is_terminal, allowed in (("y", True, True), ("", True, False), ("y", False, False)):
        stdin = io.StringIO(typed + "\n")
        stdin.isatty = lambda is_terminal=is_terminal: is_terminal
        monkeypatch.setattr(sys, "stdin", stdin)
        answered = harness_options.with_consent(setup, Namespace(trust_plugins=False))
        assert answered.trust_plugins == allowed
        assert ("[y/N]" in capsys.readouterr().err) == is_terminal
