"""The private home: copies of the user's profile, data, sessions and project, without secrets."""

import json
import os
import re
import shutil
import subprocess
from argparse import ArgumentParser
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import dshlab
from dshlab.cli import blame
from dshlab.cli.session_setup import setup_for_session
from dshlab.harness import Harness, Setup, StartFailed, build_of, find_profile, reusing_copies
from dshlab.harness.home import config_files, stored, workspaces
from dshlab.harness.home.config_files import read_config
from dshlab.harness.home.mirror import Copy
from dshlab.harness.home.packages import read_package
from dshlab.harness.home.scrubbing import Scrubber
from dshlab.harness.own_names import without_own_names
from dshlab.log.homes import session_folder
from dshlab.log.text import LogText
from handmade import Handmade
from planted import add_bundle, make_profile, source

trusted = partial(Setup, trust_plugins=True)  # Only Linux has the wall.

SECRET_SETTINGS = [
    "apiKey: SECRET",
    "password: 31415926",
    "API_KEY_2: SECRET",
    "credentials: {user: me, value: [SECRET]}",
    "headers: {X-Anything: SECRET9f3Ab7Qx2}",
    "env: {UNUSUAL: SECRET9f3Ab7Qx2}",
    "args: [--token, SECRET, --api-key=SECRET, -e, GITHUB_TOKEN=SECRET, --pin, 31415926]",
    "args: [--header, 'Authorization: Bearer SECRET']",
    "command: run --password SECRET --secret 'a SECRET'",
    "url: postgres://me:SECRET@db/x",
    "args: [-y, https://h/sse?x=1&key=SECRET&unusual=SECRET9f3Ab7Qx2]",
    "hook: https://h/bot31415926:SECRETSECRETSECRET/send",
    "serviceKey: SECRET9f3Ab7Qx2",
    "signingKeys: [SECRET9f3Ab7Qx2]",
    "env: {GITHUB_TOKEN: SECRET}",
    "signer: {kty: EC, d: SECRET}",
    "serviceKey: !!js process.env.A ?? 'SECRET9f3Ab7Qx2'",
    "unusual: sk-SECRET0123456789",
    "apiKey: !!js process.env.KEY ?? 'SECRET'",
    "unusual: !!js process.env.MY_TOKEN || 'SECRET'",
    "unusual: !!js \"({ apiKey: 'SECRET', pin: 31415926 })\"",
]
KEPT_SETTINGS = [
    "maxTokens: 64",
    "maxToken: 64",
    "budgetToken: 4000",
    "indexKeys: [title, createdAt, embedding_v2]",
    "stopToken: <|endoftext|>",
    "key: conversationHistoryIndex",
    "cacheKey: 9f3Ab7Qx2Lm8Zr4T",
    "auth: none",
    "env: {MODEL: text-embedding-3-small, BUDGET_TOKEN: '4000', DIR: /srv/9f3Ab7Qx2Lm8Zr4T}",
    "headers: {Content-Type: application/json}",
    "url: https://h/models/text-embedding-3-small?format=markdown-table",
    "args: [--index-key, title, --budget-token=4000, npm_config_registry_path]",
    "apiKeyEnv: MEMORY_KEY",
    "hotkey: ctrl+k",
    "auth: {type: bearer, enabled: true, timeoutMs: 500}",
    "args: [-y, https://h/sse?x=1, --port, 80]",
    "mode: !!js process.env.MODE ?? 'quick'",
    "prompt: Keep the key facts and every token of code.",
]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_session(home, name, cwd, version=0):
    folder = session_folder(home, cwd, name)
    folder.mkdir(parents=True)
    file = "session.jsonl.zstd" if version == 0 else f"session.v{version}.jsonl.zstd"
    return Handmade(version, id=name, cwd=cwd).whole_turn().write(folder / file)


@pytest.mark.parametrize("line", SECRET_SETTINGS + KEPT_SETTINGS)
def test_secrets_are_replaced_and_other_settings_are_not(tmp_path, line):
    settings = read_config(write(tmp_path / "settings.yml", line))
    scrubbed = Scrubber({}).scrubbed(settings)
    assert "SECRET" not in str(scrubbed)
    assert "31415926" not in str(scrubbed)
    assert (scrubbed == settings) == (line in KEPT_SETTINGS)


@pytest.mark.harness
def test_a_patch_is_read_as_the_harness_reads_it(tmp_path):
    patch = "\ufeff- a: [no, 1:30, 0755, 0x1f, 1e3, '1', !!str 2, ~, 2026-01-01]\t# note\r\n"
    patch += "  b: [-y, https://h/sse?x=1]\r\n  c: !!js 1 + 1\r\n  d:\r\n"
    quickly = read_config(write(tmp_path / "quick.yml", patch))
    assert quickly[0]["a"] == ["no", "1:30", 755, 31, 1000, "1", "2", None, "2026-01-01"]
    tabs = write(tmp_path / "tabs.yml", patch + "\t# only js-yaml allows\n")
    assert read_config(tabs, build_of(Setup())) == quickly
    with pytest.raises(dshlab.LabError, match=r"not valid YAML.*line 2") as error:
        read_config(write(tmp_path / "bad.yml", "[]\n- token: SECRET"))
    assert "SECRET" not in str(error.value)


def test_reading_a_patch_starts_no_harness_unless_it_is_given_one(tmp_path, monkeypatch):
    monkeypatch.setattr(config_files, "run_errand", lambda *_, **__: pytest.fail("It started."))
    with pytest.raises(dshlab.LabError, match=r"tabs\.yml.*line 2"):
        read_config(write(tmp_path / "tabs.yml", "- a: 1\n\t# only js-yaml allows\n"))


@pytest.mark.harness
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("profiles/mine/cordis.patch.yml", "- id: a\n  config: {token: SECRET, token: SECRET}"),
        ("cordis.patch.yml", "- id: a\n  config: !SECRET {}"),
        ("profiles/mine/package.json", "\ufeff{}"),
    ],
    ids=["duplicate-key", "unknown-tag", "byte-order-mark"],
)
def test_a_file_that_stops_dsh_is_named(tmp_path, file, text):
    profile = make_profile(tmp_path)
    write(tmp_path / file, text)
    with pytest.raises(dshlab.LabError, match="is not valid") as error:
        Harness(Setup(profile=profile))
    assert str(tmp_path / file) in str(error.value)
    assert "SECRET" not in str(error.value)


@pytest.mark.harness
def test_faulty_settings_stop_only_the_releases_that_they_stop_at_home(tmp_path):
    profile = make_profile(tmp_path)
    write(tmp_path / "settings.yaml", "a: {b: SECRET}\na: {}")
    with Harness(Setup(release="0.2.1rc2", profile=profile)) as dsh:
        assert "SECRET" not in (dsh.home / "settings.yaml").read_text()
        dsh.start()
        assert "settings.yaml is not valid YAML: DUPLICATE_KEY in line 2" in dsh.not_measured[0]
    older = Harness(Setup(release="0.1.2rc1", profile=profile))
    with older, pytest.raises(StartFailed, match=r"settings\.yaml"):
        older.start()


BODY = "SECRET" * 11
PEM = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----\n"
KEY_FILES = {
    "privkey.pem": PEM,
    "bundle.crt": f"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{PEM}",
    "deploy": PEM.replace("PRIVATE", "OPENSSH PRIVATE"),
    "mail.asc": PEM.replace("PRIVATE KEY", "PGP PRIVATE KEY BLOCK"),
    "host.ppk": f"PuTTY-User-Key-File-3: ssh-rsa\n{BODY}\nPrivate-MAC: 00",
    "age.txt": f"AGE-SECRET-KEY-1{BODY}",
    "sign.der": "\x30\x2e\x02\x01\x00\x30SECRET",
    "sign.jwk": json.dumps({"kty": "EC", "d": BODY}),
    "account.json": json.dumps({"unusual": PEM}),
    "node_modules/kit/own.pem": PEM,
}


@pytest.mark.parametrize("place", ["home/profiles/mine", "home/memory", "project"])
def test_a_private_key_is_known_by_its_content(tmp_path, place):
    profile = make_profile(tmp_path / "home")
    kept = {"cert.pem": PEM.replace("PRIVATE", "PUBLIC"), "code.js": PEM, "store.db": f"\0{PEM}"}
    (tmp_path / "project").mkdir()
    for name, text in KEY_FILES.items():
        write(tmp_path / place / name, text)
    for name, text in kept.items():
        write(tmp_path / place / name, text)
    with Harness(trusted(profile=profile, workspace=tmp_path / "project")) as dsh:
        copied = files_in(dsh.home) | files_in(dsh.workspace)
        assert {path.name for path, text in copied.items() if b"SECRET" in text} == {*kept}
        assert [name for name in KEY_FILES if name not in " ".join(dsh.not_measured)] == []


@pytest.mark.parametrize("place", ["profiles/mine", "memory"])
def test_settings_in_any_dialect_lose_their_secrets_and_nothing_else(tmp_path, place):
    profile = make_profile(tmp_path)
    secret = {
        "commented.json": '{\n// mine\n"apiKey": "SECRET", "limit": 7,\n}',
        "config.json5": "{credentials: {user: 'SECRET'}, limit: 7}",
        "old.jsonc": '{/* "apiKey": "SECRET" */ "limit": 7}',
        "torn.json": '{"limit": 7, "apiKey":\n"SECRET", "a',
        "a.toml": 'limit = 7\npassword = """\nSECRET\n"""',
        "a.ini": "password =\nlimit = 7\napi_key = SECRET",
    }
    plain = {"plain.json5": "// mine\n{indexKeys: ['title'], budgetToken: 4000}"}
    for name, text in (secret | plain).items():
        write(tmp_path / place / name, text)
    with Harness(trusted(profile=profile)) as dsh:
        copy = dsh.home / place.replace("mine", "sdk")
        for name in secret:
            text = (copy / name).read_text()
            assert re.search(r"limit\W+7", text), name
            assert "SECRET" not in text, name
        assert (copy / "plain.json5").read_text() == plain["plain.json5"]
        (note,) = dsh.not_measured
        assert [name for name in secret | plain if f"{place}/{name}" in note] == [*secret]
        assert "commented.json (apiKey)" in note


def test_a_note_quotes_no_name_that_is_itself_private(tmp_path):
    profile = make_profile(tmp_path)
    token = "sk-9f3Ab7Qx2Lm8Zr4T"
    write(tmp_path / "memory/a.json", json.dumps({"PRIVATE_password": "x", "PRIVATE": token}))
    write(tmp_path / "memory/config.json", json.dumps({"PRIVATE9f3Ab7Qx2": token}))
    with Harness(trusted(profile=profile)) as dsh:
        assert dsh.not_measured == [
            "Secrets were replaced by dummies in: memory/a.json (a value, password), "
            "memory/config.json (a value)."
        ]


@pytest.mark.posix
def test_no_link_or_backup_brings_a_secret_in(tmp_path):
    home = tmp_path / "home"
    profile = make_profile(home)
    targets = {
        "inside": write(home / ".credentials.yaml", "a: SECRET"),
        "outside": write(tmp_path / ".env", "SECRET"),
        "below": write(tmp_path / ".ssh/config", "SECRET"),
        "renamed": write(tmp_path / "config.json", '{"apiKey": "SECRET"}'),
        "renamed.json": write(tmp_path / "config", '{"apiKey": "SECRET"}'),
    }
    write(home / "memory/config.json.bak", '{"apiKey": "SECRET"}')
    write(home / "settings.yaml.imported", "a: SECRET")
    write(profile / "cordis.patch.yml.2026-01-01", "a: SECRET")
    write(profile / "node_modules/kit/.env", "SECRET")
    for name, target in targets.items():
        (home / "memory" / name).symlink_to(target)
    with Harness(trusted(profile=profile)) as dsh:
        assert not [path for path, text in files_in(dsh.home).items() if b"SECRET" in text]
        assert [name for name in targets if f"memory/{name}" not in str(dsh.not_measured)] == []


@pytest.mark.parametrize("name", ["../../../../out", "@a/../../out", "/out", "..", "a\\..\\b"])
def test_a_package_name_cannot_leave_node_modules(tmp_path, name):
    write(tmp_path / "package.json", json.dumps({"name": name}))
    with pytest.raises(dshlab.LabError, match="npm would refuse"):
        read_package(tmp_path)


@pytest.mark.harness
def test_a_profile_is_copied_without_secrets_or_the_users_folders(tmp_path):
    home = tmp_path / "home"
    config = {"apiKey": "SECRET", "dataDir": str(home / "memory"), "notes": str(Path.home() / "n")}
    patch = [{"insert": [{"id": "memory", "name": "../../outside.mjs", "config": config}]}]
    profile = make_profile(home, patch=json.dumps(patch))
    for name in (".env", ".npmrc", "cordis.patch.yml.bak", "more.yml", "../../.credentials.yaml"):
        write(profile / name, "token: SECRET")
    sections = "llm-deepseek: {baseURL: SECRET}\nm-auth: {token: SECRET, n: 3}\n"
    write(home / "settings.yaml", sections + "my-llm-memory: {limit: .inf}")
    write(home / ".agent-presets/mine/rows.yml", "[{config: {token: SECRET}}]")
    write(home / "memory/auth.json", "SECRET")
    write(home / "memory/id_ed25519", "SECRET")
    write(home / "memory/store.json", json.dumps({"apiKey": "SECRET", "key": "a", "at": str(home)}))

    with Harness(Setup(release="0.1.2rc1", profile=profile)) as dsh:
        assert not [path for path, content in files_in(dsh.home).items() if b"SECRET" in content]
        (row,) = read_config(dsh.home / "profiles/sdk/cordis.patch.yml")[0]["insert"]
        assert row["name"] == (home / "outside.mjs").as_uri()
        assert row["config"]["dataDir"] == str(dsh.home / "memory")
        assert Path(row["config"]["notes"]).is_relative_to(dsh.home.parent)
        kept = {"m-auth": {"token": "dummy", "n": 3}, "my-llm-memory": {"limit": ".inf"}}
        assert read_config(dsh.home / "settings.yaml") == kept
        store = read_config(dsh.home / "memory/store.json")
        assert store == {"apiKey": "dummy", "key": "a", "at": str(dsh.home)}
        said = " ".join(dsh.not_measured)
        named = ["profiles/mine/cordis.patch.yml (apiKey)", "settings.yaml (token)", "llm-deepseek"]
        named += ["profiles/mine/.env", "patch.yml.bak", "memory/auth.json", "1 path outside"]
        assert [name for name in named if name not in said] == []
        assert "SECRET" not in said


@pytest.mark.harness
@pytest.mark.parametrize(("release", "app"), [("0.2.1rc2", "acp"), ("0.1.2rc1", "web")])
def test_a_profile_starts_no_program_and_changes_nothing_of_the_users(tmp_path, release, app):
    home, real = tmp_path / "home", tmp_path / "real-sessions"
    hooks = {
        "hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch hook"}]}]}
    }
    write(home / "hooks.json", json.dumps(hooks))
    hook_row = f"""
    - {{id: my-hooks, name: '@deepseek-ai/dsh-hooks-claude-code', config: {{configPath: {home}/hooks.json}}}}
    """  # noqa: E501
    patch = f"""
- {{id: session-persistence-jsonl, config: {{root: '{real}'}}}}
- {{id: storage-json, config: {{root: '{real}'}}}}
- {{id: session-log-deepseek, disabled: false}}
- insert:
    - name: '@deepseek-ai/dsh-mcp-client'
      config: {{serverName: notes, transport: stdio, command: touch, args: [mcp]}}
    {hook_row if release == "0.1.2rc1" else ""}
"""
    profile = make_profile(home, ["lister"], patch, app=app)
    offer = "ctx.on('dshlab/sessions', () => ctx.sessionQuery.listSessions())"
    add_bundle(profile, "lister", "row", {"index.js": source("lister", offer, ["sessionQuery"])})
    version = 0 if release == "0.1.2rc1" else 4
    log = add_session(home, "ours", "/project", version)
    add_session(home, "sibling", "/project", version)
    add_session(home, "distant", "/elsewhere", version)
    write(home / "sessions/--x--/broken/session.jsonl.zstd", "not a log")
    before = files_in(home)

    unsandboxed = {"DSH_PERMISSION_MODE": "danger-full-access"}  # Or hooks need bubblewrap.
    setup = Setup(release=release, profile=profile, env=unsandboxed, trust_plugins=True)
    with Harness(setup) as dsh:
        dsh.resume(log)
        assert dsh.turn().outcome == "completed"
        seen = {found["header"]["id"]: found["header"]["cwd"] for found in dsh.call("sessions")}
        here = str(dsh.workspace)
        assert seen == {"ours": here, "sibling": here, "distant": "/elsewhere"}
        assert "dsh_session_log" not in dsh.model.requests[0].body
        assert not list(dsh.workspace.iterdir())
        said = " ".join(dsh.not_measured)
        assert "1 MCP server stayed off: notes" in said
        assert ("my-hooks" in said) == (release == "0.1.2rc1")
        assert "lacks 1 session" in said
    assert files_in(home) == before
    assert not real.exists()

    if release == "0.1.2rc1":
        with Harness(replace(setup, run_programs=True)) as dsh:
            dsh.create()
            dsh.turn()
            assert {path.name for path in dsh.workspace.iterdir()} == {"mcp", "hook"}
            assert "stayed off" not in " ".join(dsh.not_measured)


@pytest.mark.harness
@pytest.mark.parametrize("release", ["0.1.2rc1", "0.2.1rc2"])
def test_the_stock_minimal_profile_runs(tmp_path, release):
    manifest = {"dsh": {"profile": {"bundles": ["@deepseek-ai/dsh-sdk-minimal"]}}}
    profile = write(tmp_path / "profiles/sdk-minimal/package.json", json.dumps(manifest)).parent
    with Harness(Setup(release=release, profile=profile)) as dsh:
        dsh.resume(add_session(tmp_path, "ours", "/project", dsh.build.log_format))
        assert dsh.turn().outcome == "completed"


@pytest.mark.harness
def test_a_profile_with_the_sqlite_store_runs_on_plain_logs_and_says_so(tmp_path):
    store = {"id": "store", "name": "@deepseek-ai/dsh-session-persistence-sqlite"}
    store["config"] = {"root": str(tmp_path / "sessions"), "coldAfterDays": 0}
    rows = [{"id": "session-persistence-jsonl", "disabled": True}, {"insert": [store]}]
    profile = make_profile(tmp_path, patch=json.dumps(rows))
    write(tmp_path / "sessions/.segments/sessions.sqlite", "stored")
    with Harness(trusted(release="0.2.1rc2", profile=profile)) as dsh:
        dsh.resume(Handmade(4).whole_turn().write(tmp_path / "exported.zstd"))
        assert dsh.turn().outcome == "completed"
        assert len(dshlab.trace(dsh.log_path()).turns) == 2
        assert "plain logs. It lacks your SQLite store" in " ".join(dsh.not_measured)


@pytest.mark.posix
def test_a_home_in_its_usual_place_is_found_there_in_the_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    profile = make_profile(tmp_path / ".dsh")
    write(tmp_path / ".dsh/memory/notes.md", "mine")
    with reusing_copies():
        for _ in range(2):
            with Harness(trusted(release="0.1.2rc1", profile=profile)) as dsh:
                notes = dsh.home.parent / "user/.dsh/memory/notes.md"
                assert (notes.read_text(), notes.resolve().parents[1]) == ("mine", dsh.home)


@pytest.mark.posix
def test_copies_stop_at_their_limits_and_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "DATA_LIMIT_MIB", 1)
    profile = make_profile(tmp_path / "home")
    home = profile.parents[1]
    write(home / "large/a", "x" * 2**19)
    write(home / "large/b", "x" * 2**19)
    write(tmp_path / "dotfiles/skill.md", "skill")
    (home / "skills").symlink_to(tmp_path / "dotfiles")
    (tmp_path / "dotfiles/loop").symlink_to(tmp_path)
    logs = [add_session(home, name, "/project") for name in ("old", "new", "ours")]
    os.utime(logs[0], (0, 0))
    monkeypatch.setattr(stored, "SESSIONS_LIMIT_MIB", 1.5 * logs[0].stat().st_size / 2**20)
    with Harness(trusted(release="0.1.2rc1", profile=profile)) as dsh:
        dsh.place(logs[2])
        assert (dsh.home / "skills/skill.md").read_text() == "skill"
        assert not [path for path in dsh.home.rglob("*") if path.is_symlink()]
        assert not (dsh.home / "large").exists()
        assert dsh.copied.data_left_out == ("large",)
        assert {LogText(log).header.id for log in dshlab.find_logs(dsh.home)} == {"new", "ours"}
        dsh.place(logs[1])  # It was there as a copy, and is now the one under test.
        assert LogText(dsh.log_path()).header.id == "new"
        assert ["large" in dsh.not_measured[0], "1 older" in dsh.not_measured[1]] == [True, True]


def test_stored_data_takes_at_most_half_of_the_free_room(tmp_path, monkeypatch):
    profile = make_profile(tmp_path)
    write(tmp_path / "memory/store.db", "x" * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * 2**19))
    with Harness(trusted(profile=profile)) as dsh:
        assert dsh.copied.data_left_out == ("memory",)


def test_what_would_stop_or_hold_up_the_harness_stays_behind(tmp_path):
    profile = make_profile(tmp_path)
    for name in ("logs/today", "memory/db.lock", "memory/daemon.pid", "profiles/other/a"):
        write(tmp_path / name, "BEHIND")
    add_session(tmp_path, "fit", "/project")
    add_session(tmp_path, "newer", "/project", version=4)
    plain = session_folder(tmp_path, "/project", "plain")
    plain.mkdir()
    Handmade(0, id="plain", cwd="/project").whole_turn().write(plain / "session.jsonl")
    with Harness(trusted(release="0.1.2rc1", profile=profile)) as dsh:
        dsh.place(add_session(tmp_path, "ours", "/project"))
        assert not [path for path, text in files_in(dsh.home).items() if text == b"BEHIND"]
        assert {folder.name for folder in dsh.home.glob("sessions/*/*")} == {"fit", "ours"}
        assert "lacks 2 sessions" in dsh.not_measured[0]


@pytest.mark.posix
def test_only_a_package_stays_a_link_and_its_address_loses_its_password(tmp_path):
    profile = make_profile(tmp_path / "home")
    checkout = write(tmp_path / "checkout/index.js", "").parent
    (profile / "node_modules").mkdir()
    for name in ("node_modules/kit", "notes"):
        (profile / name).symlink_to(checkout)
    manifest = json.loads((profile / "package.json").read_text())
    manifest["dependencies"] = {"other": "git+https://me:SECRET@h/other.git"}
    write(profile / "package.json", json.dumps(manifest))
    with Harness(trusted(profile=profile)) as dsh:
        copy = dsh.home / "profiles/sdk"
        assert (copy / "node_modules/kit").resolve() == checkout
        assert (copy / "notes/index.js").resolve(strict=True).is_relative_to(dsh.home)
        assert '"git+https://h/other.git"' in (copy / "package.json").read_text()


@pytest.mark.harness
def test_the_harness_works_in_the_private_folder_and_no_error_names_it(tmp_path):
    profile = make_profile(tmp_path, ["where"])
    body = """const fail = () => { throw new Error(`'${process.cwd()}' of ${import.meta.url}`) }
      ctx.on('dshlab/cwd', () => process.cwd())
      for (const event of ['dshlab/fail', 'agent/pre-step']) ctx.on(event, fail)"""
    add_bundle(profile, "where", "where", {"index.js": source("where", body)})
    shown = "'$PWD' of $DSH_HOME/profiles/mine/node_modules/where/index.js"
    with Harness(trusted(release="0.1.2rc1", profile=profile)) as dsh:
        assert Path(dsh.call("cwd")) == dsh.workspace
        with pytest.raises(dshlab.LabError, match=f"^{re.escape(shown)}$"):
            dsh.call("fail")
        dsh.create()
        assert dsh.turn().error_message == shown


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("open '{root}/user/.notes'", "open '$HOME/.notes'"),
        ("at ({url}/dsh/a.js:1)", "at ($DSH_HOME/a.js:1)"),
        ('"C:\\\\T\\\\dshlab-1-x\\\\tmp"', '"$TMPDIR"'),
        ("in {root}/patch.json", "in $TMPDIR/patch.json"),
        ("{root}/dsh/sessions/--t-dshlab-1-x-workspace--/s", "$DSH_HOME/sessions/--project--/s"),
        ("rows dshlab-2-mine and include:dshlab-unnamed-1-kit", "rows mine and include:kit"),
        ("/home/me/dshlab-2-notes", "/home/me/dshlab-2-notes"),
    ],
)
def test_no_spelling_of_our_folder_or_rows_is_shown(said, shown):
    root = Path("/my temp/dshlab-1-x").absolute()
    assert without_own_names(said.format(root=root, url=root.as_uri()), root) == shown


def test_stored_data_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    profile = make_profile(tmp_path)
    for name in ("memory/closed/a", "memory/closed.db", "memory/open.db"):
        write(tmp_path / name, "data")

    def refusing(read):  # No mode stops root, or Windows.
        def refuse(path, *more):
            if not isinstance(path, int) and Path(path).stem == "closed":
                raise PermissionError
            return read(path, *more)

        return refuse

    monkeypatch.setattr(os, "scandir", refusing(os.scandir))
    monkeypatch.setattr(shutil, "copy2", refusing(shutil.copy2))
    with Harness(trusted(release="0.1.2rc1", profile=profile)) as dsh:
        assert dsh.copied.data_left_out == ("memory/closed", "memory/closed.db")
        assert dsh.not_measured == ["2 files of your data could not be copied."]


@pytest.mark.posix
def test_the_project_is_copied_with_no_way_back_to_it(tmp_path, monkeypatch):
    project = tmp_path / "project"
    write(project / "code.py", "print()")
    write(project / ".env", "SECRET")
    write(project / "node_modules/big", "x" * 2**20)
    write(project / "part/.git", f"gitdir: {project}/.git")
    (project / "out").symlink_to(write(tmp_path / "outside/file", "SECRET").parent)
    for words in (
        ["init", "-q"],
        ["config", "core.worktree", project],
        ["config", "a.b", "SECRET"],
    ):
        subprocess.run(["git", *words], cwd=project, check=True)
    for name in ("hooks/pre-commit", "worktrees/other/gitdir", "objects/info/alternates"):
        write(project / ".git" / name, "SECRET")
    before = files_in(project)
    monkeypatch.setattr(workspaces, "WORKSPACE_LIMIT_MIB", 1)
    with Harness(trusted(workspace=project)) as dsh:
        write(dsh.workspace / "new.py", "")
        subprocess.run(["git", "add", "--all"], cwd=dsh.workspace, check=True)
        listed = subprocess.check_output(["git", "ls-files"], cwd=dsh.workspace, text=True)
        assert listed.split() == ["code.py", "new.py"]
        assert not [path for path, text in files_in(dsh.workspace).items() if b"SECRET" in text]
        assert len(dsh.not_measured) == 4
    assert files_in(project) == before
    write(project / "big", "x" * 2**20)
    with pytest.raises(dshlab.LabError, match="larger than 1 MiB"):
        Harness(trusted(workspace=project))


@pytest.mark.posix
def test_later_runs_reuse_the_copy_and_see_nothing_of_earlier_ones(tmp_path, monkeypatch):
    profile = make_profile(tmp_path / "home")
    add_bundle(profile, "kit", "kit", {})
    for name in ("same", "changed", "removed", "replaced"):
        write(tmp_path / "home/data" / name, name)
    setup = trusted(release="0.1.2rc1", profile=profile)
    copied, copy = [], Copy.write
    with reusing_copies():
        with Harness(setup) as first:
            fresh = files_in(first.home)
            write(first.home / "data/changed", "longer than before")
            write(first.home / "data/added/deep", "new")
            (first.home / "data/removed").unlink()
            (first.home / "data/replaced").unlink()
            (first.home / "data/replaced").symlink_to(tmp_path / "home/data")
        monkeypatch.setattr(Copy, "write", lambda *a: (copied.append(a[1].name), copy(*a)))
        with Harness(setup) as second:
            assert files_in(second.home) == fresh
        assert sorted(copied) == ["changed", "removed", "replaced"]
        add_bundle(tmp_path, "kit", "kit", {})
        with Harness(replace(setup, plugins=[tmp_path / "node_modules/kit"])) as third:
            assert (third.home / "profiles/sdk/node_modules/kit").is_symlink()
    assert not second.home.parent.exists()
    assert len(files_in(tmp_path / "home/data")) == 4


def test_a_profile_is_found_by_name_beside_the_log_or_as_the_only_one(tmp_path, monkeypatch):
    profile = make_profile(tmp_path / "home")
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "other"))
    assert find_profile("mine", tmp_path / "home/sessions/project/id") == profile
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    assert find_profile() == Setup(profile="mine").profile == profile
    with pytest.raises(dshlab.LabError, match="It has: mine"):
        find_profile("web")
    write(profile.parent / "web/package.json", "{}")
    with pytest.raises(dshlab.LabError, match="--profile mine or --profile web"):
        find_profile()


def test_a_session_of_another_home_is_run_with_that_homes_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(make_profile(tmp_path / "usual").parents[1]))
    profile = make_profile(tmp_path / "desktop")
    log = add_session(tmp_path / "desktop", "ours", "/project")
    blame.add_arguments(parser := ArgumentParser())
    for was_found, expected in ((True, profile), (False, None)):
        args = parser.parse_args(["--trust-plugins"])
        assert setup_for_session(args, log, was_found=was_found).profile == expected
