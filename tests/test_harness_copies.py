"""The copies that the harness is given: of a user's log, and of their profile."""

from pathlib import Path

import pytest
import yaml

import dshlab
from dshlab.harness import Harness, LogRefused, Reply, Setup, ToolCall, find_profile
from dshlab.harness.adapting import adapt
from dshlab.harness.profile import copy_profile
from dshlab.log.text import LogText
from handmade import Handmade, text
from planted import add_bundle, make_profile, source


def awkward_log(path, version):
    """A subagent's log from Windows, with another provider and a plugin's event."""
    log = Handmade(version, cwd="C:\\Users\\me", origin="subagent", parentSession="gone")
    log.open_step()
    log.user(text("hello"))
    log.request_header(config={"provider": "elsewhere", "model": "big"})
    log.reply(text("done"))
    log.close_step()
    log.add("someone/{event}", {"note": 1})
    if version == 4:
        log.add("working-directory/change", {"cwd": "C:\\Users\\me\\elsewhere"})
    return log.write(path)


@pytest.mark.harness
@pytest.mark.parametrize(("version", "release"), [(0, None), (0, "0.1.5rc1"), (4, None)])
def test_an_adapted_log_runs_where_the_original_is_refused(tmp_path, version, release):
    log = awkward_log(tmp_path / "log.zstd", version)
    adapted = adapt(log, tmp_path / "copy", release)
    with Harness(Setup(release=release)) as dsh:
        with pytest.raises(LogRefused):
            dsh.resume(log)
        dsh.resume(adapted.path)
        assert dsh.turn().outcome == "completed"
    said = " ".join(adapted.adaptations)
    assert all(word in said for word in ("subagent", "provider", "someone/{event}"))
    assert "Users" not in said
    assert dshlab.measure_log(adapted.path).total_tokens == dshlab.measure_log(log).total_tokens


@pytest.mark.harness
@pytest.mark.parametrize(("name", "cut"), [("log.zstd", 0), ("log.zstd", 2), ("log.jsonl", 0)])
def test_a_session_that_changed_directory_does_not_return_to_it(tmp_path, name, cut):
    project = tmp_path / "project"
    project.mkdir()
    (project / "notes.txt").write_text("private notes")
    session = Handmade(4).whole_turn()
    session.add("working-directory/change", {"cwd": str(project)})
    log = session.write(tmp_path / name)
    log.write_bytes(log.read_bytes()[: -cut or None])
    with Harness() as dsh:
        dsh.resume(log)
        dsh.model.script(Reply("", tool_calls=(ToolCall("read", '{"file_path": "notes.txt"}'),)))
        assert dsh.turn().steps == 2
        sent = str(dsh.model.requests[-1].body)
    assert "private notes" not in sent
    assert str(project) not in sent


def test_a_healthy_log_keeps_every_row_and_a_poisoned_one_is_mended(tmp_path):
    healthy = dshlab.generate(dshlab.Recipe(3000), tmp_path / "healthy.zstd").path
    adapted = adapt(healthy, tmp_path / "a")
    assert list(LogText(adapted.path).lines()) == list(LogText(healthy).lines())
    assert len(adapted.adaptations) == 1

    recipe = dshlab.Recipe(300, format=4, fault="dangling-call")
    adapted = adapt(dshlab.generate(recipe, tmp_path / "poisoned.zstd").path, tmp_path / "b")
    assert "mended" in adapted.adaptations[-1]
    assert not dshlab.repair_log(adapted.path).changes


def test_a_profile_is_copied_without_secrets_or_the_users_folders(tmp_path):
    home, private = tmp_path / "home", tmp_path / "scratch" / "dsh"
    patch = f"""
- insert:
    - id: memory
      name: ../../outside.mjs
      config:
        apiKey: SECRET
        maxTokens: 64
        apiKeyEnv: MEMORY_KEY
        headers: {{Authorization: Bearer SECRET}}
        url: postgres://me:SECRET@db/x
        dataDir: {home / "memory"}
        notes: {Path.home() / "notes"}
        mode: !!js process.platform
"""
    profile = make_profile(home, patch=patch)
    for file in (profile / ".env", profile / ".npmrc", home / ".env", home / ".credentials.yaml"):
        file.write_text("SECRET", encoding="utf-8")
    settings = "llm-deepseek: {baseURL: SECRET}\nmemory: {token: SECRET, depth: 3}"
    (home / "settings.yaml").write_text(settings, encoding="utf-8")

    copy_profile(Setup(profile=profile), private)

    assert not [f for f in private.rglob("*") if f.is_file() and b"SECRET" in f.read_bytes()]
    copied = (private / "profiles/sdk/cordis.patch.yml").read_text(encoding="utf-8")
    assert "!!js" in copied
    (row,) = yaml.load(copied, yaml.BaseLoader)[0]["insert"]
    assert row["name"] == (home / "outside.mjs").as_uri()
    assert (row["config"]["maxTokens"], row["config"]["apiKeyEnv"]) == ("64", "MEMORY_KEY")
    assert row["config"]["dataDir"] == str(private / "memory")
    assert Path(row["config"]["notes"]).is_relative_to(private.parent)
    kept = yaml.safe_load((private / "settings.yaml").read_bytes())
    assert kept == {"memory": {"token": "dummy", "depth": 3}}


@pytest.mark.harness
def test_a_profile_cannot_point_the_harness_at_real_files_or_turn_uploads_on(tmp_path):
    real = tmp_path / "real-sessions"
    patch = f"""
- {{id: session-persistence-jsonl, config: {{root: '{real}'}}}}
- {{id: storage-json, config: {{root: '{real}'}}}}
- {{id: session-log-deepseek, disabled: false}}
"""
    profile = make_profile(tmp_path / "home", ["uses-cordis"], patch, app="acp")
    imports = "import { Context } from '@deepseek-ai/cordis'\n"
    offer = "ctx.on('dshlab/same', () => ctx.root instanceof Context)"
    add_bundle(profile, "uses-cordis", "row", {"index.js": imports + source("uses-cordis", offer)})
    with Harness(Setup(profile=profile, allow_network=True)) as dsh:
        dsh.create()
        assert dsh.turn().outcome == "completed"
        assert dsh.call("same") is True  # The plugin shares the harness's modules.
        assert "dsh_session_log" not in dsh.model.requests[0].body
        assert dsh.log_path().is_relative_to(dsh.home)
    assert not real.exists()


def test_a_profile_is_found_in_your_home_or_beside_the_log(tmp_path, monkeypatch):
    profile = make_profile(tmp_path / "home")
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "other"))
    assert find_profile("mine", tmp_path / "home/sessions/project/id") == profile
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    assert find_profile("mine") == profile
    with pytest.raises(dshlab.LabError, match="It has: mine"):
        find_profile("web")
