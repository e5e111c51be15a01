import json
import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import dshlab
from dshlab.log.frames import BLOCK_BYTES, MAGIC
from dshlab.repair.renumbering import renumber_blocks, renumber_event
from dshlab.repair.seq_map import Placement, SeqMap
from handmade import text, write_frames
from repair_sessions import POISONINGS, SECRET, Session, appended_by_hand, stored_rows

VERSIONS = range(5)


def repaired(log):
    repair = dshlab.repair_log(log, output=log.with_name(f"new_log{log.suffix}"))
    assert not repair.refused
    return repair.written


def codes(log):
    return [found.code for found in dshlab.scan(log).sessions[0].findings]


def by_identity(rows):
    """The events with each seq replaced by the identity of the event that it names."""

    def identity(seq):
        row = rows[seq]
        is_new = row["data"].get("error", {}).get("name", "").startswith("Tool")
        return ("new", row["data"]["message"]["source"]["callId"]) if is_new else row["time"]

    def resolve(value, holds_seqs=False):
        if isinstance(value, dict):
            return {
                key: resolve(
                    inner, holds_seqs or "Seq" in key or key in ("surfaceOp", "shadowedRange")
                )
                for key, inner in value.items()
                if key != "seq"
            }
        if isinstance(value, list):
            if holds_seqs and value and isinstance(value[0], list):
                value = [seq for first, last in value for seq in range(first, last + 1)]
            return [resolve(inner, holds_seqs) for inner in value]
        return identity(value) if holds_seqs and isinstance(value, int) else value

    return [(identity(row["seq"]), resolve(row)) for row in rows]


def without_new(value):
    if isinstance(value, dict):
        return {key: without_new(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_new(inner) for inner in value if not isinstance(inner, tuple)]
    return value


def assert_valid_for_the_model(rows):
    """Replay the surface as the harness does, and pair its calls as the endpoint does."""
    surface = []
    for seq, row in enumerate(rows):
        assert row["seq"] == seq
        operation, data = row.get("surfaceOp"), row["data"]
        if "shadowedRange" in data:
            first, last = map(surface.index, data["shadowedRange"].values())
            assert data["shadowedSeqs"] == surface[first : last + 1]
        if operation == "append":
            surface.append(seq)
        elif operation:
            first, last = map(surface.index, list(operation.values())[1:])
            assert set(surface[first : last + 1]) <= set(row["sourceEventSeqs"])
            surface[first : last + 1] = [seq]
    awaited = []
    for row in map(rows.__getitem__, surface):
        message = row["data"].get("message", row["data"])
        if row["type"] == "tool/result":
            awaited.remove(message["source"]["callId"])
        else:
            assert not awaited
            awaited = [block["id"] for block in message["content"] if block["type"] == "tool-call"]
    assert not awaited


def _compact_through_last_prompt(session):
    session.rejected_turn().compact()


_MOVES = [
    lambda s: s.poisoned_turn(),
    lambda s: s.poisoned_turn(["c"], [], ["d", "e"]),
    lambda s: s.tool_turn("a", "b"),
    lambda s: s.tool_turn("p").prune(s.surface[-1]),
    Session.rejected_turn,
    Session.title,
    Session.delivery,
    Session.fork,
    _compact_through_last_prompt,
]


@given(
    st.sampled_from(VERSIONS),
    st.booleans(),
    st.sampled_from(["zstd", "jsonl"]),
    st.lists(st.sampled_from(_MOVES), max_size=4),
    st.lists(st.sampled_from(_MOVES), max_size=8),
)
def test_every_event_is_kept_in_order_and_every_reference_holds(
    tmp_path_factory, version, pairs, suffix, before, after
):
    session = Session(version, pairs)
    for move in (*before, _MOVES[0], *after):
        move(session)
    new_log = repaired(session.write(tmp_path_factory.mktemp("log") / f"log.{suffix}"))
    header, *rows = stored_rows(new_log)
    assume("call_repaired" not in str(rows))  # A reused id before a rejection has its own tests.

    kept = [(who, without_new(row)) for who, row in by_identity(rows) if isinstance(who, int)]
    assert kept == by_identity(session.rows)
    assert_valid_for_the_model(rows)
    if cut := session.header.get("seedLength"):
        assert rows[header["seedLength"]]["time"] == session.rows[cut]["time"]
    assert {**header, "seedLength": 0} == {**session.header, "seedLength": 0}
    assert dshlab.repair_log(new_log).changes == []


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("shape", POISONINGS)
def test_each_shape_of_poison_is_cured(tmp_path, shape, version):
    session = POISONINGS[shape](Session(version))
    log = session.write(tmp_path / "log.zstd")
    assert "dangling-tool-call" in codes(log)
    new_log = repaired(log)
    rows = stored_rows(new_log)[1:]
    assert_valid_for_the_model(rows)
    assert {row["time"] for row in rows} == {row["time"] for row in session.rows}
    assert codes(new_log) == []


@pytest.mark.parametrize("version", [0, 4])
def test_the_results_are_canonical_and_in_model_order(tmp_path, version):
    session = Session(version)
    session.announce("z", "y")
    session.call("y")
    session.close_step()
    call = session.rows[-3]
    rows = stored_rows(repaired(session.write(tmp_path / "log.zstd")))[1:]
    never_started, unknown, step_end = rows[call["seq"] + 1 :][:3]
    body = {
        "toolCallId": "z",
        "isError": True,
        "content": [
            text(
                "The tool call was interrupted before the Harness recorded it as started. "
                "Retry it if it is still needed."
            )
        ],
    }
    wrapped = {"role": "user", "content": [{"type": "tool-result", **body}]}
    assert never_started == {
        "type": "tool/result",
        "seq": call["seq"] + 1,
        "time": call["time"],
        "surfaceOp": "append",
        "data": {
            "turn": 2,
            "step": 1,
            "error": {"name": "ToolNotStartedError", "code": "TOOL_NOT_STARTED"},
            "message": {
                "id": f"interrupted-tool-result-z-{call['seq'] + 1}",
                "source": {"kind": "tool", "callId": "z"},
                **({"role": "tool", **body} if version == 4 else wrapped),
            },
        },
    }
    assert unknown["data"]["error"]["code"] == "TOOL_OUTCOME_UNKNOWN"
    assert unknown["sourceEventSeqs"] == [call["seq"]]
    assert step_end["type"] == "step/end"


@pytest.mark.parametrize(
    ("late", "is_set_aside"),
    [
        (POISONINGS["late"], False),
        (POISONINGS["late, misworded"], True),
        (lambda s: s.poisoned_turn(announced=()).rejected_turn().compact().result("a"), True),
    ],
    ids=["still seen", "reworded", "hidden"],
)
def test_a_late_result_that_the_model_will_not_see_is_set_aside(tmp_path, late, is_set_aside):
    late(session := Session())
    changes = dshlab.repair_log(session.write(tmp_path / "log.zstd")).changes
    assert {each.sets_aside for each in changes if each.kind == "move-result"} == {is_set_aside}


@pytest.mark.parametrize("name", ["log.jsonl", "log.zstd"])
@pytest.mark.parametrize("end", [b"\n", b" \n\n", b'\n{"ty'])
def test_the_plan_for_a_log_with_an_empty_last_line_is_carried_out(tmp_path, name, end):
    log = write_frames(tmp_path / name, [*Session(4).poisoned_turn().lines(), end])
    plan = dshlab.repair_log(log).changes
    assert plan and dshlab.repair_log(log, apply=True).changes == plan
    assert dshlab.scan(log).sessions[0].is_healthy


def test_a_plan_that_cannot_be_carried_out_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("dshlab.repair.cures.poison.renumber_blocks", lambda *_: int("fails"))
    assert dshlab.repair_log(Session().poisoned_turn().write(tmp_path / "log.zstd")).refused


def test_a_cut_that_is_padded_with_zeros_keeps_the_same_rows_as_the_cut_alone(tmp_path):
    session = Session(4).poisoned_turn()
    lines = session.lines()
    start = write_frames(tmp_path / "log.zstd", lines).stat().st_size
    last = b"".join(session.whole_turn().lines()[len(lines) :])
    log = write_frames(tmp_path / "log.zstd", [*lines, last])
    whole = log.read_bytes()

    def rows_kept(content):
        log.write_bytes(content)
        assert not dshlab.repair_log(log, apply=True).refused
        return stored_rows(log)

    for cut in (*range(start + 1, start + 11, 2), start + 99, *range(len(whole) - 5, len(whole))):
        alone = rows_kept(whole[:cut])
        for size in (len(whole), 4096 + len(whole)):
            assert rows_kept(whole[:cut].ljust(size, b"\0")) == alone, cut - start


def test_a_damaged_frame_whose_checksum_ends_in_zero_is_not_taken_for_a_cut(tmp_path):
    session = Session()
    session.add("plan/mode", {"active": False})
    while not (whole := session.write(tmp_path / "log.zstd").read_bytes()).endswith(b"\0"):
        session.rows[-1]["time"] += 1
    assert dshlab.repair_log(tmp_path / "log.zstd").changes == []
    for at in range(-40, -4):
        (tmp_path / "log.zstd").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert dshlab.repair_log(tmp_path / "log.zstd").refused, at


def test_a_late_result_is_moved_with_its_words(tmp_path):
    session = Session().poisoned_turn(announced=()).fork().rejected_turn()
    late = session.rows[session.result("a", [text("done by hand")])]
    header, *rows = stored_rows(repaired(session.write(tmp_path / "log.zstd")))
    moved = rows[session.call_seqs["a"] + 1]
    assert moved["data"] == late["data"] | {"turn": 2}
    assert (len(rows), header["seedLength"]) == (
        len(session.rows),
        session.header["seedLength"] + 1,
    )


@given(st.data())
def test_the_seq_map_agrees_with_editing_a_list(data):
    befores = sorted(data.draw(st.lists(st.integers(0, 9), max_size=6)))
    free = data.draw(st.permutations(range(20)))
    placements = [
        Placement(before, seq if seq >= before and seq % 2 else None)
        for before, seq in zip(befores, free, strict=False)
    ]
    moved = {placement.moved_seq for placement in placements}
    edited, cuts = [], []
    for seq in range(20):
        cuts.append(len(edited))
        edited += [p.moved_seq for p in placements if p.before_seq == seq]
        edited += [seq] * (seq not in moved)
    seq_map = SeqMap(placements)
    assert [edited[seq_map.new_seq(seq)] for seq in range(20)] == list(range(20))
    assert [edited[seq] for seq in seq_map.placed_seqs] == [p.moved_seq for p in placements]
    assert [seq_map.new_cut(cut) for cut in range(20)] == cuts


_FORKED = {"error": {"code": "TOOL_NOT_STARTED"}, "message": {"id": "forked-tool-result-a-1-9"}}
_DELIVERY = "session-log-deepseek/delivery-accepted"


@pytest.mark.parametrize(
    ("event_type", "data", "changed"),
    [
        ("developer/message", {"headerSeq": 3}, {"headerSeq": 103}),
        ("image/offload", {"targets": [{"seq": 3, "n": 3}]}, {"targets": [{"seq": 103, "n": 3}]}),
        ("some/plugin", {"messageSeqs": [1, 2], "seq": 3}, {"messageSeqs": [101, 102]}),
        ("plugin:translator/result", {"requestSeq": 3}, {"requestSeq": 103}),
        ("compact/prune", {"shadowedSeqs": [3]}, {"shadowedSeqs": [103]}),
        (_DELIVERY, {"throughSeq": 3, "sessionFormatVersion": 4}, {"throughSeq": 103}),
        (_DELIVERY, {"throughSeq": 3}, {}),
        ("tool-workflow/agent-start", {"seq": 3, "capturedThroughSeq": 3}, {}),
        ("tool/result", _FORKED, {"message": {"id": "forked-tool-result-a-1-109"}}),
    ],
)
def test_fields_that_hold_a_seq_and_fields_that_only_seem_to(event_type, data, changed):
    event = {"type": event_type, "seq": 9, "time": 9, "data": data}
    event |= {"surfaceOp": "append"} if event_type == "tool/result" else {}
    line = json.dumps(event, separators=(",", ":")).encode()
    expected = event | {"seq": 109, "data": data | changed}
    [block] = renumber_blocks([(line + b"\n") * 2], lambda seq: seq + 100, 4, {})
    assert list(map(json.loads, block.splitlines())) == [expected] * 2
    assert renumber_event(json.loads(line), lambda seq: seq + 100, 4) == expected


def test_packed_runs_move_whole_and_frames_before_the_damage_keep_their_bytes(tmp_path):
    log = dshlab.generate(dshlab.Recipe(20_000), tmp_path / "generated.zstd").path
    rows = stored_rows(log)
    lost = [row for row in rows if row["type"] == "tool/result"][-4]
    rows[rows.index(lost)] = {"type": "todo/write", "seq": lost["seq"], "time": 1, "data": {}}
    lines = [json.dumps(row, separators=(",", ":")).encode() + b"\n" for row in rows]
    log = write_frames(tmp_path / "log.zstd", lines)
    new_log = repaired(log)
    runs = [row for row in rows if "seq0" in row]
    assert runs[-1]["seq0"] > lost["seq"]
    assert [row for row in stored_rows(new_log) if "seq0" in row] == [
        row | {"seq0": row["seq0"] + (row["seq0"] > lost["seq"])} for row in runs
    ]
    assert new_log.read_bytes().startswith(log.read_bytes()[: log.stat().st_size // 2])
    assert dshlab.measure_log(new_log).log_revision == 20_001
    plain = write_frames(tmp_path / "log.jsonl", lines)
    assert plain.stat().st_size > 2 * BLOCK_BYTES
    assert stored_rows(repaired(plain)) == stored_rows(new_log)


@pytest.mark.parametrize("version", [0, 4])
def test_odd_text_survives_renumbering(tmp_path, version):
    session = Session(version).poisoned_turn()
    poisoned_rows = len(session.rows)
    session.whole_turn("half \ud83d, a separator \u2028, and a quoted \\ud83d")
    session.compact()  # Or the half would be cured too.
    log = session.write(tmp_path / "log.zstd")
    rows, later = stored_rows(repaired(log)), len(session.rows) - poisoned_rows
    assert [r["data"] for r in rows[-later:-6]] == [r["data"] for r in session.rows[-later:-6]]


STORAGE_FAULTS = {
    "header-frame": lambda path, lines: write_frames(path, [b"".join(lines)]),
    "byte-order-mark": lambda path, lines: write_frames(
        path, [b"\xef\xbb\xbf" + lines[0], *lines[1:]]
    ),
    "no-final-newline": lambda path, lines: write_frames(path, [*lines[:-1], lines[-1][:-1]]),
    "empty-row": lambda path, lines: write_frames(path, [*lines[:3], b"\n", *lines[3:]]),
    "zero-tail": lambda path, lines: _extended(write_frames(path, lines), bytes(4096)),
    "torn-tail": lambda path, lines: _extended(write_frames(path, lines), MAGIC + b"\x04"),
}


def _extended(path, tail):
    path.write_bytes(path.read_bytes() + tail)
    return path


@pytest.mark.parametrize("code", STORAGE_FAULTS)
def test_a_fault_of_the_file_is_cured_without_loss(tmp_path, code):
    session = Session().tool_turn("a")
    log = STORAGE_FAULTS[code](tmp_path / "log.zstd", session.lines())
    assert codes(log) == [code]
    new_log = repaired(log)
    assert (codes(new_log), stored_rows(new_log)) == ([], [session.header, *session.rows])


def test_a_torn_frame_keeps_the_whole_rows_that_it_holds(tmp_path):
    session = Session().whole_turn()
    rows_before = len(session.rows)
    session.whole_turn("long " * 60_000)
    header, *lines = session.lines()
    log = write_frames(tmp_path / "log.zstd", [header, b"".join(lines)])
    log.write_bytes(log.read_bytes()[:-30])
    rows = stored_rows(repaired(log))[1:]
    assert len(rows) > rows_before
    assert rows == session.rows[: len(rows)]


def test_a_plain_log_as_an_editor_saves_it(tmp_path):
    session = Session().poisoned_turn().rejected_turn()
    clean = repaired(session.write(tmp_path / "clean" / "log.jsonl"))
    log = tmp_path / "log.jsonl"
    log.write_bytes(
        b"\xef\xbb\xbf" + b"\r\n\r\n".join(map(bytes.strip, session.lines())) + b'\n{"t'
    )
    assert set(codes(log)) == {"byte-order-mark", "empty-row", "dangling-tool-call", "torn-tail"}
    assert repaired(log).read_bytes() == clean.read_bytes()


def _without_row(session):
    del session.rows[5]


def _stale_slice(session):
    session.compact().rows[-3]["surfaceOp"]["end"] += 1


def _half_a_step_compacted(session):
    session.poisoned_turn(["c"]).rejected_turn()
    session.replace(
        "user/message", session.message("user", [], {"kind": "x"}), session.surface[-2:]
    )


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (_without_row, "seq-break"),
        (_stale_slice, "stale-reference"),
        (_half_a_step_compacted, "unreadable"),
        (lambda s: s.tool_turn("", ""), "empty-call-id"),
        (lambda s: appended_by_hand(s, "nobody"), "orphan-result"),
    ],
)
def test_what_would_need_a_guess_is_refused(cli, tmp_path, damage, code):
    session = Session().poisoned_turn().rejected_turn()
    damage(session)
    log = session.write(tmp_path / "session.jsonl.zstd")
    before = log.read_bytes()
    for words in (["--apply"], ["--output", "copy.zstd"], []):
        run = cli("repair", log, *words, "--json")
        assert (run.status, run.json["changes"]) == (1, [])
        assert [found["code"] for found in run.json["refused"]] == [code]
    assert (list(tmp_path.iterdir()), log.read_bytes()) == ([log], before)


@pytest.mark.parametrize("bad_row", [b"", b"not json\n"])
def test_whole_rows_in_a_plain_logs_damaged_end_are_never_dropped(tmp_path, bad_row):
    session = Session()
    session.announce("a")
    lines = session.lines()
    lines[-3] = bad_row
    assert dshlab.repair_log(write_frames(tmp_path / "log.jsonl", lines)).refused


def test_an_open_tail_and_an_unfamiliar_event_are_left_alone_unless_asked(tmp_path):
    session = Session(4)
    session.add("some/plugin")
    session.announce("a")
    log = session.write(tmp_path / "log.zstd")
    repair = dshlab.repair_log(log, output=tmp_path / "copy.zstd")
    assert (repair.changes, repair.written.read_bytes()) == ([], log.read_bytes())
    assert [found.code for found in repair.left] == ["unknown-event", "open-turn"]
    dshlab.repair_log(log, apply=True, mark_ignorable=True)
    assert codes(log) == ["open-turn"]


def test_the_plan_writes_nothing_and_quotes_no_text(cli, tmp_path):
    log = POISONINGS["late"](Session()).write(tmp_path / "it's here" / "session.jsonl.zstd")
    before = log.read_bytes()
    run = cli("repair", log.parent)
    assert run.status == 0
    assert "Move the result of 'a'" in run.out
    quoted = "it''s here\\" if sys.platform == "win32" else "it'\"'\"'s here/"
    assert f"{quoted}session.jsonl.zstd' --apply" in run.out
    assert SECRET not in run.out + cli("repair", log, "--json").out
    assert (list(log.parent.iterdir()), log.read_bytes()) == ([log], before)


@pytest.mark.parametrize(
    "name", ["log.zstd", "other", ".", pytest.param("link", marks=pytest.mark.posix)]
)
def test_output_never_overwrites(cli, tmp_path, name):
    log = Session().poisoned_turn().write(tmp_path / "log.zstd")
    (tmp_path / "other").write_bytes(b"mine")
    if name == "link":
        (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    before = log.read_bytes()
    run = cli("repair", log, "--output", name)
    assert (run.status, "never overwrites" in run.err) == (2, True)
    assert (log.read_bytes(), (tmp_path / "other").read_bytes()) == (before, b"mine")


def test_no_flipped_bit_in_the_last_frame_costs_a_whole_row(tmp_path):
    session = Session().poisoned_turn()
    *lines, last = *session.lines()[:-3], b"".join(session.lines()[-3:])
    start = write_frames(tmp_path / "log.zstd", lines).stat().st_size
    log = write_frames(tmp_path / "log.zstd", [*lines, last])
    whole, refusals = log.read_bytes(), 0
    for bit in range(8 * start, 8 * (start + 12)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        log.write_bytes(damaged)
        repair = dshlab.repair_log(log)
        refusals += bool(repair.refused)
        assert repair.refused or "drop-torn-tail" not in [c.kind for c in repair.changes], bit
    assert refusals > 60


@pytest.mark.posix
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.parametrize(("row_mib", "status"), [(100, 0), (250, 1)])
def test_a_huge_row_under_a_memory_cap_is_repaired_or_clearly_refused(tmp_path, row_mib, status):
    session = Session(4).poisoned_turn().whole_turn("x" * row_mib * 2**20).title()
    log = session.write(tmp_path / "log.zstd")
    script = 'ulimit -v 1048576; exec "$0" -m dshlab repair "$1" --apply'
    run = subprocess.run(["sh", "-c", script, sys.executable, log], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (status, "")
    assert ("limit of" if status else "Repaired") in " ".join(run.stdout.split())
