"""The copy of a user's log that the harness is given."""

import pytest

import dshlab
from dshlab.harness import Harness, LogRefused, Reply, Setup, ToolCall
from dshlab.harness.adapting import adapt
from dshlab.log.text import LogText
from handmade import Handmade, text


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
    with Harness(Setup(release=release, stock_node=True)) as dsh:
        with pytest.raises(LogRefused):
            dsh.resume(log)
        dsh.resume(adapted.path)
        assert dsh.turn().outcome == "completed"
    said = " ".join(adapted.adaptations)
    assert all(word in said for word in ("subagent", "provider", "someone/{event}"))
    assert "Users" not in said
    assert adapted.provider == "elsewhere"
    assert dshlab.measure_log(adapted.path).total_tokens == dshlab.measure_log(log).total_tokens


@pytest.mark.harness
def test_a_session_that_changed_directory_does_not_return_to_it(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "notes.txt").write_text("private notes")
    read = Reply("", tool_calls=(ToolCall("read", '{"file_path": "notes.txt"}'),))
    with Harness() as dsh:
        for name, cut in (("whole.zstd", 0), ("torn.zstd", 2), ("plain.jsonl", 0)):
            session = Handmade(4, id=name.partition(".")[0]).whole_turn()
            session.add("working-directory/change", {"cwd": str(project)})
            log = session.write(tmp_path / name)
            log.write_bytes(log.read_bytes()[: -cut or None])
            dsh.resume(log)
            dsh.model.script(read)
            assert dsh.turn().steps == 2, name
            sent = str(dsh.model.requests[-1].body)
            assert "private notes" not in sent, name
            assert str(project) not in sent, name
            dsh.unload()


def test_the_newer_name_for_a_change_of_directory_is_redirected_too(tmp_path):
    session = Handmade(4).whole_turn()
    session.add("workspace-root/change", {"cwd": "/real/project"})
    with Harness() as dsh:
        dsh.place(session.write(tmp_path / "log.zstd"))
        assert b"/real/project" not in b"".join(LogText(dsh.log_path()).lines())


def test_a_healthy_log_keeps_every_row_and_a_poisoned_one_is_mended(tmp_path):
    healthy = dshlab.generate(dshlab.Recipe(3000), tmp_path / "healthy.zstd").path
    adapted = adapt(healthy, tmp_path / "a")
    assert list(LogText(adapted.path).lines()) == list(LogText(healthy).lines())
    assert len(adapted.adaptations) == 1
    assert adapted.plain_mb == pytest.approx(sum(map(len, LogText(healthy).blocks())) / 1e6, 0.05)

    recipe = dshlab.Recipe(300, format=4, fault="dangling-call")
    adapted = adapt(dshlab.generate(recipe, tmp_path / "poisoned.zstd").path, tmp_path / "b")
    assert "repaired" in adapted.adaptations[-1]
    assert not dshlab.repair_log(adapted.path).changes
