import json
import os
import random
import re
import socket
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab import LabError, Recipe, Setup, generate, measure_log, scan, trace
from dshlab.harness import Harness, LogRefused
from dshlab.log.homes import session_folder
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.rewriter import encode_row
from dshlab.log.text import LogText
from dshlab.sharing import shapes, share
from dshlab.sharing.plugins import shared_plugin
from dshlab.sharing.stand_ins import (
    Aliases,
    arguments_filler,
    cut_anew,
    filler,
    flattened,
    json_text,
)
from every_event import FILE, IMAGE, WORDS, every_event
from handmade import Handmade, text

MARKER, NUMBER = "SeCrEt", 867530912345


def everything_in(path):
    """The zip's own bytes, with its names and metadata, and then what each member holds."""
    with zipfile.ZipFile(path) as archive:
        return path.read_bytes() + b"".join(map(archive.read, archive.namelist()))


def twin_of(log, tmp_path):
    return share(log, tmp_path / f"{len(list(tmp_path.iterdir()))}.zip").path


def rows_of(log):
    return list(LogText(log).objects())


def findings(log):
    return sorted((found.code, found.seq) for found in scan(log).sessions[0].findings)


def sizes(log):
    measured = measure_log(log)
    return measured.node_count, pytest.approx(measured.surface_tokens, rel=0.01)


def marked(value, rng, rate):
    """With markers in some strings and keys, and new fields that hold marked values."""
    if isinstance(value, str) and rng.random() < rate:
        return rng.choice([MARKER, value + MARKER, f"{MARKER}密{value}", f"{{{MARKER}}}"])
    if isinstance(value, list):
        return [marked(member, rng, rate) for member in value] + [MARKER] * (rng.random() < rate)
    if not isinstance(value, dict):
        return value
    result = {marked(key, rng, rate / 4): marked(v, rng, rate) for key, v in value.items()}
    if rng.random() < rate:
        known = {"turn": NUMBER, "seq": [NUMBER], "type": "text", "text": MARKER, MARKER: 1}
        result[MARKER] = rng.choice([NUMBER, NUMBER + 0.5, MARKER, known, [known]])
    return result


@pytest.mark.parametrize("seed", range(24))
def test_no_marker_in_any_string_key_or_file_name_reaches_the_zip(seed, tmp_path):
    rng = random.Random(seed)
    rate, version = (0.03, 0.2, 1, 4)[seed % 4], (0, 3, 4)[seed % 3]
    streamed = generate(Recipe(300, version, seed, compactions=1), tmp_path / "generated").path
    rows = [*every_event(version).rows, *rows_of(streamed)]
    lines = [encode_row(marked(row, rng, rate)) for row in rows]
    lines += [f"not JSON {MARKER}\n".encode(), f'["{MARKER}", {NUMBER}]\n'.encode()]
    export = tmp_path / MARKER / f"dsh-session-{MARKER}.zip"
    export.parent.mkdir()
    header = {"type": "session", "version": version, "id": MARKER, "cwd": f"/{MARKER}"}
    header |= {"agentPreset": MARKER, MARKER: NUMBER}
    child = header | {"id": f"{MARKER}-2", "origin": "subagent", "parentSession": MARKER}
    with zipfile.ZipFile(export, "w") as archive:
        archive.comment = MARKER.encode()
        for folder, first in (("", header), (f"subagents/{MARKER}/", child)):
            archive.writestr(folder + "session.jsonl", encode_row(first) + b"".join(lines))
        for folder in ("media", "files"):
            archive.writestr(f"{folder}/{MARKER}.png", MARKER)

    bundle = share(export, export.with_name(f"{MARKER}.zip"))

    assert bundle.subagents == 1
    assert len(list(LogText(bundle.path).lines())) == len(lines)
    for secret in (MARKER, str(NUMBER), tmp_path.name):
        assert secret.encode() not in everything_in(bundle.path)
    with zipfile.ZipFile(bundle.path) as archive:  # Compressed bytes may spell it by chance.
        assert not any("密" in name + archive.read(name).decode() for name in archive.namelist())


def test_every_event_type_that_the_harness_knows_has_a_shape():
    assert set().union(*KNOWN_TYPES.values()) <= set(shapes.EVENT.shapes)


@pytest.mark.parametrize("version", [0, 3, 4])
def test_a_twin_has_the_sizes_and_times_of_its_source_and_none_of_its_words(version, tmp_path):
    made = every_event(version)
    made.open_step()
    made.user(*[{"type": "chart", "title": WORDS, "points": [1.25, 300, False, None]}] * 50)
    made.close_step()
    log = made.write(tmp_path / "log.jsonl")
    twin = twin_of(log, tmp_path)

    assert sizes(log) == sizes(twin)
    assert [(row["seq"], row["time"]) for row in rows_of(twin)] == [
        (row["seq"], row["time"]) for row in made.rows
    ]
    assert [turn.prestep_ms for turn in trace(twin).turns] == [321, 10, 10]
    for private in (
        "请",
        "/home/me",
        "grep",
        "mine",
        "own",
        "Shanghai",
        "ab" * 8,
        "912345",
        "424242",
    ):
        assert private.encode() not in b"".join(LogText(twin).blocks())


@pytest.mark.harness
def test_the_harness_accepts_and_migrates_a_twin_with_every_kind_of_event(tmp_path):
    logs = [every_event(version).write(tmp_path / f"{version}.jsonl") for version in (0, 3, 4)]
    logs.append(generate(Recipe(3000, compactions=1, restarts=1, forks=1), tmp_path / "g").path)
    poisoned = generate(Recipe(500, fault="dangling-call"), tmp_path / "poisoned").path
    with Harness(Setup(release="0.2.1rc2", stock_node=True)) as dsh:

        def run(log):
            loaded, tokens = dsh.resume(log), dsh.measure().surface_tokens
            outcome = dsh.turn().outcome
            dsh.unload()
            return outcome, loaded.seq, loaded.surface_nodes, pytest.approx(tokens, rel=0.01)

        for log in logs:
            assert run(log) == (twin := run(twin_of(log, tmp_path)))
            assert twin[0] == "completed"
        with pytest.raises(LogRefused, match="unresolved tool call"):
            dsh.resume(twin_of(poisoned, tmp_path))


def test_twins_of_real_logs_keep_their_sizes_and_their_damage(shared, tmp_path):
    logs = [*shared.glob("recorded-logs/**/session*.jsonl*"), *shared.glob("field-*/**/*.zstd")]
    assert len(logs) > 60
    for log in logs:
        twin = twin_of(log, tmp_path)
        if log.parent.name != "v0-plain-text-named-zstd":  # A twin has no encoding to be wrong.
            lost = {code for code, _ in set(findings(log)) - set(findings(twin))}
            assert lost <= {"slow-tool"}, log  # That one goes by the names of the tools.
        if "field-cases" not in log.parts:
            assert sizes(log) == sizes(twin), log


def test_a_poisoned_or_broken_log_stays_so(tmp_path):
    poisoned = generate(Recipe(500, fault="dangling-call"), tmp_path / "poisoned").path
    broken = Handmade().whole_turn("half a pair \ud83d").whole_turn()
    del broken.rows[-3]
    for log in (poisoned, broken.write(tmp_path / "broken.jsonl.zstd")):
        assert findings(twin_of(log, tmp_path)) == findings(log) != []


@pytest.mark.parametrize("index", [0, None])
def test_the_lengths_of_the_models_tokens_are_not_kept(index, tmp_path):
    def twin_deltas(*pieces):
        log = Handmade()
        log.open_step()
        chunks = [{"type": "text-delta", "index": index, "text": piece} for piece in pieces]
        log.reply(text("".join(pieces)), chunks=chunks)
        rows = rows_of(twin_of(log.write(tmp_path / "log.jsonl"), tmp_path))
        return [row["data"]["chunk"]["text"] for row in rows if row["type"] == "assistant/chunk"]

    assert twin_deltas("I", " diagnosed", " it") == twin_deltas("Hello", " there", "!!!")
    assert twin_deltas("I", " diagnosed", " it") != ["x", "x" * 10, "xxx"]


def test_the_lengths_of_packed_tokens_are_not_kept(tmp_path):
    def twin_run(*pieces):
        return twin_data(tmp_path, "text-chunks", {"index": 0, "texts": pieces})

    assert twin_run("I", " diagnosed", " it") == twin_run("Hello", " there", "!!!")


@given(st.text("x字", max_size=40), st.integers(1, 200), st.integers(1, 70) | st.just(5000))
def test_text_is_cut_into_as_many_pieces_and_none_is_needlessly_empty(words, times, count):
    pieces = cut_anew(words * times, count)
    assert ("".join(pieces), len(pieces)) == (words * times, count)
    assert all(pieces) == (len(words) * times >= count)


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"1e999"])
def test_a_number_that_is_not_finite_leaves_the_twin_as_readable_as_its_source(number, tmp_path):
    log = Handmade().whole_turn().write(tmp_path / "log.jsonl")
    log.write_bytes(re.sub(rb'("createdAt": ?)\d+', rb"\g<1>" + number, log.read_bytes()))
    assert findings(twin_of(log, tmp_path)) == findings(log) != []


@given(st.text(st.characters() | st.sampled_from('{}"\ud83d\ude00 ')))
def test_filler_has_the_length_that_javascript_counts(words):
    def units(string):
        return len(string.encode("utf-16-le", "surrogatepass"))

    assert units(filler(words)) == units(words)
    assert units(arguments_filler(f"{{{words}}}")) == units(words) + 4
    assert isinstance(json.loads(arguments_filler(f"{{{words}}}")), dict)


def test_aliases_are_distinct_and_no_guess_can_be_checked_against_one():
    names = {str(number).zfill(length) for number in range(300) for length in (1, 3, 16, 17, 36)}
    aliases, others = Aliases(), Aliases()
    for alias, other in ((aliases.of, others.of), (aliases.of_tool, others.of_tool)):
        assert len({*map(alias, names)}) == len(names)
        assert alias("web_search") == alias("web_search") != other("web_search")
    assert {len(aliases.of(name)) for name in names} == {16}
    assert [len(aliases.of_tool(name)) for name in ("ls", "bash", "skill")] == [4, 4, 8]


def twin_data(tmp_path, event_type, data):
    log = Handmade(4)
    log.add(event_type, data)
    return rows_of(twin_of(log.write(tmp_path / "log.jsonl"), tmp_path))[0]["data"]


def lines(*lengths):
    return [{"number": 7 + at, "text": "a" * length} for at, length in enumerate(lengths)]


def said(block):
    return {"content": [block]}


def skills(*lengths):
    entries = [{"description": "a" * length} for length in lengths]
    return {"source": {"kind": "skill-catalog", "entries": entries}}


@pytest.mark.parametrize(
    ("event_type", "one", "other"),
    [
        ("tool/result", {"meta": {"lines": lines(9, 80, 3)}}, {"meta": {"diff": "a" * 140}}),
        ("tool/ptc-dispatch", {"arguments": lines(70, 1)}, {"arguments": lines(99)}),
        ("tool/result", {"a": "12", "b": [3]}, {"mine": "1234567"}),
        ("tool/result", {"callId": lines(1, 9)}, {"callId": lines(6, 4)}),
        ("user/message", skills(70, 300), skills(120, 260)),
        ("user/message", said(text("é" * 2 + "a" * 98)), said(text("a" * 93 + "é" * 7))),
        ("user/message", said({"type": "a", "c": lines(9)}), said({"type": "b", "e": "e" * 31})),
        ("compaction/end", {"error": "a" * 33}, {"error": "a" * 60}),
        ("mine/noted", {"lines": lines(9, 80, 3)}, {"note": "a" * 140}),
    ],
)  # fmt: skip
def test_values_that_differ_only_in_their_fine_structure_have_one_twin(
    event_type, one, other, tmp_path
):
    assert twin_data(tmp_path, event_type, one) == twin_data(tmp_path, event_type, other)


@given(
    st.recursive(
        st.text() | st.integers() | st.none(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_flattened_json_has_the_size_that_the_meter_counts(value):
    whole = {"some": value}
    assert len(json_text(flattened(whole))) == len(filler(json_text(whole)))


def test_a_tool_cannot_be_told_by_its_place_or_size_in_the_list(tmp_path):
    def twin_tools(sizes):
        tools = [
            {"name": f"tool_{at:02}", "description": "a" * size, "parameters": {"p": "a" * size}}
            for at, size in enumerate(sizes)
        ]
        twins = twin_data(tmp_path, "request/header", {"header": {"tools": tools}})
        assert len(json_text(twins["header"]["tools"])) == len(json_text(tools))
        return twins["header"]["tools"]

    one, other = twin_tools(range(0, 900, 30)), twin_tools([435] * 30)
    assert [tool | {"name": ""} for tool in one] == [tool | {"name": ""} for tool in other]
    assert [tool["name"] for tool in one] == sorted(tool["name"] for tool in one)


def test_places_files_and_unknown_values_are_replaced_as_the_manual_says(tmp_path):
    made = Handmade(4, cwd="D:\\mei\\work", agentPreset="mine")
    source = {"kind": "user", "clientTimeZone": "Asia/Shanghai"}
    made.add("user/message", made.message("user", [IMAGE, FILE, text("a字 b字" * 2)], source))
    for value in (True, 4711):
        made.add("mine/noted", value)
    twin = twin_of(made.write(tmp_path / "log.jsonl"), tmp_path)
    message, *unknown = (row["data"] for row in rows_of(twin))
    image, file, words = message["content"]

    assert LogText(twin).header.cwd == "C:\\twin"
    assert message["source"]["clientTimeZone"] == "UTC"
    assert (image["attachment"]["bytes"], file["attachment"]["bytes"]) == (48_000, 910_000)
    assert words["text"] == "字字字字xxxxxx"
    assert unknown == [False, 1000]


def test_an_id_that_is_built_from_another_does_not_tell_it(tmp_path):
    twin = twin_data(tmp_path, "user/message", {"id": f"legacy-message:{MARKER}:7"})
    assert re.fullmatch("legacy-message:[0-9a-f]{16}:7", twin["id"])


def test_subagents_are_not_in_the_order_of_their_ids(tmp_path):
    log = Handmade(4).write(tmp_path / "session.v4.jsonl")
    for name in "abcdefghij":
        Handmade(4, id=name).write(tmp_path / "subagents" / name / log.name)
    with zipfile.ZipFile(twin_of(log, tmp_path)) as archive:
        names = [name for name in archive.namelist() if name.startswith("subagents/")]
    assert (len(names), names) == (10, sorted(names))


def test_a_torn_end_is_left_out_with_a_note(tmp_path):
    log = Handmade().whole_turn().write(tmp_path / "log.jsonl")
    log.write_bytes(log.read_bytes() + f'{{"text": "{MARKER}'.encode())
    bundle = share(log, tmp_path / "b.zip")
    assert "unfinished write" in bundle.notes[0]
    assert MARKER.encode() not in everything_in(bundle.path)


def test_damage_inside_a_replaced_value_stays(tmp_path):
    for name, damage in (("nan", b"NaN"), ("half", rb'"\ud83d and more"')):
        made = Handmade().whole_turn()
        made.add("tool/result", {"meta": {"deep": ["here"]}})
        log = made.write(tmp_path / f"{name}.jsonl")
        log.write_bytes(log.read_bytes().replace(b'"here"', damage))
        assert damage.strip(b'" andmore') in b"".join(LogText(twin_of(log, tmp_path)).blocks())


@pytest.fixture
def home(tmp_path):
    """A home with a session, its subagents, a stranger, and one profile."""
    home = tmp_path / MARKER
    family = {"main": None, "child": "main", "grandchild": "child", "stranger": "nobody"}
    for name, parent in family.items():
        origin = {"origin": "subagent", "parentSession": parent} if parent else {}
        log = Handmade(4, id=name, **origin).whole_turn()
        log.write(session_folder(home, "/tmp/ws", name) / "session.v4.jsonl.zstd")
    profile = home / "profiles" / "web"
    bundles = ["@deepseek-ai/dsh-base", "@acme/memory", "linked"]
    for folder, manifest in {
        ".": {"dsh": {"profile": {"bundles": bundles}}, "dependencies": {"linked": MARKER}},
        "node_modules/@acme/memory": {"name": "@acme/memory", "version": "0.5.13", "a": MARKER},
        "node_modules/linked": {"name": "linked", "version": f"link:/{MARKER}"},
    }.items():
        (profile / folder).mkdir(parents=True, exist_ok=True)
        (profile / folder / "package.json").write_text(json.dumps(manifest))
    row = {"id": MARKER, "name": f"C:\\{MARKER}\\my $(tool).mjs", "config": {"key": MARKER}}
    (profile / "cordis.patch.yml").write_text(json.dumps([{"insert": [row]}]))
    return home


def test_a_bundle_lists_the_plugins_of_the_sessions_home_and_holds_its_subagents(cli, home):
    done = cli("share", session_folder(home, "/tmp/ws", "main"), "-o", "out/b.zip", "--json")

    assert done.status == 0
    path = home.parent / done.json["path"]
    with zipfile.ZipFile(path) as archive:
        facts = json.loads(archive.read("bundle.json"))
        assert facts["command"] in archive.read("README.md").decode()
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
    assert facts["plugins"] == [
        {"name": "@acme/memory", "version": "0.5.13"},
        {"name": "linked", "version": None},
        {"name": "my-tool-.mjs", "version": None},
    ]
    assert (facts["release"], facts["release_is_assumed"]) == ("0.2.1rc2", True)
    assert MARKER.encode() not in everything_in(path)
    main, *children = (LogText(session.path).header for session in scan(path).sessions)
    assert len(children) == 2
    assert {child.parent_session for child in children} < {main.id, *(c.id for c in children)}


def test_the_blame_command_to_run_first_has_the_session_and_the_profile(cli, home, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(home))
    [profile] = (home / "profiles").iterdir()
    done = cli("share", "main", "--profile", profile.name)
    assert f"first run: dshlab blame main --profile {profile.name}\n" in done.out


@pytest.fixture
def nothing_starts(monkeypatch):
    def refuse(*what, **_):
        pytest.fail(f"share tried to start or reach {what}")

    monkeypatch.setattr(subprocess.Popen, "_execute_child", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.mark.parametrize("patch", [b"- insert: [{name: a:}\n\t- %", b"\x80\x81", b"&a [*a]"])
def test_an_odd_patch_file_is_noted_and_starts_nothing(patch, cli, home, nothing_starts):
    (home / "cordis.patch.yml").write_bytes(patch + f" # {MARKER}".encode())
    done = cli("share", session_folder(home, "/tmp/ws", "main"), "-o", "b.zip")

    assert done.status == 0
    assert "@acme/memory 0.5.13, linked, my-tool-.mjs" in done.out
    zipped = everything_in(home.parent / "b.zip")
    assert b"home's cordis.patch.yml was not readable" in zipped
    assert MARKER.encode() not in zipped


def test_code_and_disabled_rows_of_a_patch_are_not_listed(home, tmp_path, nothing_starts):
    (home / "cordis.patch.yml").write_text(
        f"- insert:\n  - name: !!js load('{MARKER}')\n  - {{name: idle, disabled: true}}\n"
        "  - {group: true, config: [{name: inner}]}\n"
    )
    own = (home / "profiles/web").rename(home / "profiles" / MARKER)
    bundle = share(session_folder(home, "/tmp/ws", "main"), tmp_path / "b.zip")
    assert [plugin.name for plugin in bundle.plugins][3:] == ["inner"]
    assert own.name.encode() not in everything_in(bundle.path)


def test_a_dsh_that_is_one_program_is_not_started(cli, home, nothing_starts):
    (program := home / "dsh").touch(0o755)
    done = cli("share", session_folder(home, "/tmp/ws", "main"), "--dsh", program, "--json")
    assert done.json["release_is_assumed"]
    assert "--release" in done.json["notes"][0]


def test_no_file_is_overwritten_and_a_failure_leaves_none(cli, tmp_path):
    log = Handmade().whole_turn().write(tmp_path / "log.jsonl.zstd")
    before = log.read_bytes()
    links = [tmp_path / "link.zip"] if os.name == "posix" else []
    for link in links:
        link.symlink_to(tmp_path / "elsewhere")
    for taken in (log, *links):
        done = cli("share", log, "-o", taken)
        assert (done.status, "never overwritten" in done.err) == (2, True)
    assert log.read_bytes() == before
    assert not (tmp_path / "elsewhere").exists()

    log.write_bytes(log.read_bytes() + b"this is no frame")
    with pytest.raises(LabError):
        share(log, tmp_path / "new.zip")
    assert not (tmp_path / "new.zip").exists()


def test_the_release_is_read_from_the_install_that_the_profile_uses(home, tmp_path, nothing_starts):
    package = home / "profiles/node_modules/@deepseek-ai/dsh"
    (package / "lib").mkdir(parents=True)
    (package / "lib/bin.js").touch()
    (package / "package.json").write_text('{"name": "@deepseek-ai/dsh", "version": "0.2.2-rc.5"}')
    bundle = share(session_folder(home, "/tmp/ws", "main"), tmp_path / "b.zip")
    assert (bundle.release, bundle.release_is_assumed) == ("0.2.2-rc.5", False)
    assert "--release 0.2.1rc2" in bundle.command
    log = Handmade(4).whole_turn().write(tmp_path / "log.jsonl")
    assert share(log, tmp_path / "c.zip", setup=Setup(dsh=package)).release == "0.2.2-rc.5"


@pytest.mark.harness
def test_a_blame_result_is_found_and_the_bundles_command_reproduces_it(cli, tmp_path, monkeypatch):
    private = tmp_path / MARKER
    log = Handmade(4, id=MARKER).whole_turn(MARKER).write(private / "log.jsonl")
    plugin = private / "slow.mjs"
    plugin.write_text(
        f"export const name = '/{MARKER}/slow'\n"
        f"export const apply = (ctx) => void ctx.on('agent/pre-step', function {MARKER}() {{\n"
        f"  throw new Error('{MARKER}')\n}})"
    )
    assert cli("blame", log, "--plugin", plugin, "--json").json["verdict"] == "fails"
    bundle = share(log, "b.zip")

    assert (bundle.blame.verdict, bundle.blame.culprit) == ("fails", "slow")
    assert MARKER.encode() not in everything_in(bundle.path)
    with zipfile.ZipFile(bundle.path) as archive:
        turn = json.loads(archive.read("bundle.json"))["blame"]["cold"]
    assert set(turn) == {"outcome", "prestep_ms", "lower_bound_ms", "plugins"}
    assert share(bundle.path, "other.zip").blame is None
    with pytest.raises(LabError, match="another session"):
        share(bundle.path, "c.zip", blame=bundle.blame_folder)

    with zipfile.ZipFile(bundle.path, "a") as archive:  # A sender may add what they like.
        archive.writestr("slow.mjs", plugin.read_text())
        archive.writestr("cordis.patch.yml", '[{"insert": [{"name": "./slow.mjs"}]}]')
        archive.extractall("unpacked")
    assert cli("blame", bundle.path, "--json").json["plugins_loaded"] == []
    monkeypatch.chdir("unpacked")
    assert cli(*bundle.command.split()[1:], "--json").json["verdict"] == "fails"


def test_a_plugins_address_is_shared_without_its_folders_and_query():
    assert shared_plugin("file:///home/mei/notes.mjs?key=a/b", None).name == "notes.mjs"
