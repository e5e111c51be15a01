"""What a plugin can and cannot do, with the namespaces and with the guard alone."""

import io
import select
import socket
import subprocess
import sys
from argparse import Namespace

import pytest

from dshlab import LabError
from dshlab.cli import harness_options
from dshlab.harness import Harness, OperationFailed, Setup, can_confine_programs, sandbox
from planted import add_bundle, make_profile, source

pytestmark = [pytest.mark.harness, pytest.mark.xdist_group("walls")]

# Runs code as the plugin, and notes what the guard announces.
RUNNER = """
import { createRequire } from 'node:module'
import { subscribe } from 'node:diagnostics_channel'
const require = createRequire(import.meta.url)
const [fs, net, cp, dns, dgram, http, { Worker }, { once }] =
  'fs net child_process dns dgram http worker_threads events'.split(' ').map(require)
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
    "new (require('node:sqlite').DatabaseSync)(a.folder + '/db').exec('create table t(x)')",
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


def confined(tmp, *, namespaces, **options):
    real = tmp / "real"
    real.mkdir()
    (real / "notes").write_text("mine")
    profile = make_profile(tmp / "user" / "home", ["runner"])
    add_bundle(profile, "runner", "runner-row", {"index.js": RUNNER})
    (profile / "node_modules" / "linked").symlink_to(real)
    (profile / "data").symlink_to(real)
    with pytest.MonkeyPatch.context() as patch:
        if not namespaces:
            patch.setattr(sandbox, "_isolated_supervisor", lambda: None)
        dsh = Harness(Setup(release="0.1.2rc1", profile=profile, stock_node=True, **options))
    dsh.real = real
    dsh.run = lambda code, **given: dsh.call("run", {"code": code, **given})
    return dsh


@pytest.fixture(scope="module", params=["guard alone", "with namespaces"])
def dsh(request, tmp_path_factory):
    namespaces = request.param == "with namespaces"
    with confined(tmp_path_factory.mktemp("walls"), namespaces=namespaces) as dsh:
        dsh.confines_programs = namespaces and can_confine_programs()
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


def is_untouched(dsh):
    return [(file.name, file.read_text()) for file in dsh.real.iterdir()] == [("notes", "mine")]


def test_a_plugin_writes_nowhere_but_the_private_home(dsh):
    given = {"file": str(dsh.real / "notes"), "folder": str(dsh.real)}
    for code in WRITES:
        before = len(dsh.refusals)
        assert dsh.run(code, **given) == "EROFS", code
        assert [(r.kind, r.row) for r in dsh.refusals[before:]] == [("write", "runner-row")], code
    js = f"require('fs').writeFileSync({given['file']!r}, 'x')"
    assert "EROFS" in dsh.run(NODE_CHILD, js=js)
    assert dsh.run(WORKER, js=js) == "EROFS"
    dsh.run("cp.execSync('echo x > ' + a.file)", **given)
    dsh.run("await once(cp.spawn('rm', [a.file]), 'exit')", **given)
    through_link = "fs.writeFileSync(process.env.DSH_HOME + '/profiles/sdk/data/notes', 'x')"
    assert dsh.run(through_link) is None  # That folder is a copy.
    assert is_untouched(dsh)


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
    python = f"import socket; socket.create_connection(('127.0.0.1', {listeners['port']}))"
    before = len(dsh.refusals)
    dsh.run("cp.spawnSync(a.python, ['-c', a.py])", python=sys.executable, py=python)
    kind = "network" if dsh.confines_programs else "program"
    assert [(r.kind, r.row) for r in dsh.refusals[before:]] == [(kind, "runner-row")]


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
    new (require('node:sqlite').DatabaseSync)('db').exec('create table t(x)')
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


def test_programs_and_native_modules_run_only_behind_the_namespaces(dsh):
    git = dsh.run("return cp.execFileSync('git', ['init', '-q', 'repository']).length")
    native = dsh.run("process.dlopen({ exports: {} }, a.file)", file=str(dsh.real / "notes"))
    service = dsh.run("ctx.get('subprocess').spawn({})")
    exposed = "const s = net.createServer().listen(0); await once(s, 'listening');"
    address = dsh.run(exposed + "const { address } = s.address(); s.close(); return address")
    if dsh.confines_programs:
        assert (git, native) == (0, "ERR_DLOPEN_FAILED")
        assert (dsh.workspace / "repository" / ".git").is_dir()
    else:
        assert (git, native, service) == ("ENOENT", "ERR_ACCESS_DENIED", "ERR_ACCESS_DENIED")
    assert dsh.network_isolated or address == "127.0.0.1"


def test_held_requests_send_nothing_and_consent_frees_only_programs(tmp_path, listeners):
    with confined(tmp_path, namespaces=False, hold_network=True, trust_plugins=True) as dsh:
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


def test_where_programs_cannot_be_confined_the_user_is_asked(tmp_path, monkeypatch, capsys):
    with pytest.raises(LabError, match="--trust-plugins"):
        confined(tmp_path, namespaces=False, run_programs=True)
    monkeypatch.setattr(harness_options, "can_confine_programs", lambda: False)
    setup = Setup(profile=tmp_path)
    for typed, is_terminal, allowed in (("y", True, True), ("", True, False), ("y", False, False)):
        stdin = io.StringIO(typed + "\n")
        stdin.isatty = lambda is_terminal=is_terminal: is_terminal
        monkeypatch.setattr(sys, "stdin", stdin)
        answered = harness_options.with_consent(setup, Namespace(trust_plugins=False))
        assert answered.trust_plugins == allowed
        assert ("[y/N]" in capsys.readouterr().err) == is_terminal
