import contextlib
import json
import subprocess
import sys
import threading
import warnings
from random import Random

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from dshlab import LabError, LabWarning, LogReader, Recipe, generate, measure_log, trace
from dshlab.log import decompression, frames, large_rows, limits
from dshlab.log.text import LogText
from handmade import Handmade, text, write_frames

SECRET = "the-secret-plan"


def two_turns():
    return Handmade().whole_turn(SECRET).whole_turn("a\u2028b 字 🙂")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("reader")


@pytest.fixture(scope="module")
def generated_lines(scratch):
    def lines(recipe):
        return generate(recipe, scratch / "source.jsonl").path.read_bytes().splitlines(True)

    return [lines(Recipe(1_500, step_deltas=60)), lines(Recipe(90, 4, step_deltas=20))]


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.zstd"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b'":', b'": '),
        lambda data: data,
    ],
    ids=["crlf", "bom", "empty-rows", "no-final-newline", "spaced", "header-shares-its-frame"],
)
@pytest.mark.filterwarnings("error")
def test_a_resaved_log_reads_like_the_clean_one(tmp_path, name, resave):
    clean = two_turns().write(tmp_path / "clean.zstd")
    saved = write_frames(tmp_path / "会话 é" / name, [resave(b"".join(two_turns().lines()))])
    assert measure_log(saved) == measure_log(clean)
    assert trace(saved).turns == trace(clean).turns
    assert LogText(clean).header_has_own_frame()
    assert LogText(saved).header_has_own_frame() == name.endswith("jsonl")


@contextlib.contextmanager
def tiny_steps(step_bytes, cores):
    """Small logs then take every path that large ones do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "BLOCK_BYTES", step_bytes)
        patch.setattr(decompression, "_spare_buffers", [])
        patch.setattr(decompression, "_BUFFER_BYTES", 4 * step_bytes)
        patch.setattr(decompression, "usable_cores", lambda: cores)
        for name in (
            "THREAD_FROM_BYTES",
            "FIRST_STEP_BYTES",
            "STEP_BYTES_AHEAD",
            "STEP_BYTES_INLINE",
        ):
            patch.setattr(decompression, f"_{name}", step_bytes)
        yield


@given(
    st.lists(st.integers(0, 10**6), max_size=60),
    st.integers(0, 1),
    st.integers(100, 9_000),
    st.integers(1, 2),
)
def test_frames_and_blocks_may_end_anywhere(scratch, generated_lines, cuts, which, step, cores):
    data = b"".join(generated_lines[which])
    ends = sorted({0, len(data), *(cut % len(data) for cut in cuts)})
    pieces = [data[start:end] for start, end in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    expected = measure_log(write_frames(scratch / "whole.jsonl", [data]))
    with tiny_steps(step, cores):
        log = LogText(write_frames(scratch / "cut.zstd", pieces))
        assert log.header_line + b"".join(log.blocks()) == data
        assert measure_log(log.path) == expected


@given(st.integers(1, 80), st.integers(200, 9_000), st.integers(1, 2))
def test_exactly_the_rows_before_a_corrupt_frame_are_read(
    scratch, generated_lines, bad, step, cores
):
    lines = generated_lines[1]
    checksum_at = write_frames(scratch / "log.zstd", lines[: bad + 1]).stat().st_size - 1
    data = bytearray(write_frames(scratch / "log.zstd", lines).read_bytes())
    data[checksum_at] ^= 1
    (scratch / "log.zstd").write_bytes(data)
    reader = LogReader(scratch / "log.zstd")
    with tiny_steps(step, cores), pytest.raises(LabError, match="corrupt"):
        reader.fold()
    assert reader.event_count in (bad - 1, bad)  # A frame that is streamed is checked at its end.


@given(st.integers(2, 80), st.integers(1, 12), st.booleans(), st.integers(200, 9_000))
def test_stray_bytes_between_frames_are_corruption(
    scratch, generated_lines, at, length, zeros, step
):
    pieces = [zstandard.compress(line) for line in generated_lines[1]]
    pieces.insert(at, bytes(length) if zeros else pieces[at][:length])
    (scratch / "log.zstd").write_bytes(b"".join(pieces))
    with tiny_steps(step, 2), pytest.raises(LabError, match="corrupt"):
        LogReader(scratch / "log.zstd").fold()


def test_no_thread_is_left_when_reading_stops_early(scratch, generated_lines):
    log, before = write_frames(scratch / "log.zstd", generated_lines[0]), threading.enumerate()
    with tiny_steps(500, 2):
        for _ in LogReader(log).batches():
            break
        with pytest.raises(ZeroDivisionError):
            LogReader(log).fold(lambda rows: 1 / 0)
    assert threading.enumerate() == before


@pytest.mark.parametrize("name", ["log.jsonl", "log.zstd"])
def test_a_log_cut_at_any_byte_gives_its_whole_rows_and_warns(tmp_path, name):
    lines = two_turns().lines()
    sizes = [write_frames(tmp_path / name, lines[:n]).stat().st_size for n in range(1, len(lines))]
    data = (tmp_path / name).read_bytes()
    slack = 4 if name.endswith("zstd") else 1  # A row is whole without its checksum or newline.
    for size in range(sizes[0], len(data)):
        (tmp_path / name).write_bytes(data[:size])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            events = measure_log(tmp_path / name).log_revision
        assert events == sum(end - slack <= size for end in sizes) - 1
        assert bool(caught) == (size not in sizes and (slack == 4 or size + 1 not in sizes))


def test_zeros_after_the_last_frame_are_a_torn_tail_but_other_bytes_are_corruption(tmp_path):
    log = two_turns().write(tmp_path / "log.zstd")
    data, whole = log.read_bytes(), measure_log(log)
    log.write_bytes(data + bytes(5_000))
    with pytest.warns(LabWarning, match="zeros"):
        assert measure_log(log) == whole
    log.write_bytes(data + b"rubbish")
    with pytest.raises(LabError, match="corrupt"):
        measure_log(log)


def test_damage_in_the_middle_is_never_taken_for_a_torn_tail(tmp_path):
    log = two_turns().write(tmp_path / "log.zstd")
    data, whole = log.read_bytes(), measure_log(log)
    for at in range(data.rindex(frames.MAGIC) - 60):
        log.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        with contextlib.suppress(LabError):
            assert measure_log(log) == whole, at


@pytest.mark.parametrize("letters", [10, 300_000], ids=["one-block", "three-blocks"])
@pytest.mark.filterwarnings("error")
def test_damage_to_the_last_frame_is_never_taken_for_a_torn_tail(tmp_path, letters):
    lines = two_turns().whole_turn("".join(Random(0).choices("ab", k=letters))).lines()
    log = write_frames(tmp_path / "log.zstd", [*lines[:-6], b"".join(lines[-6:])])
    data, whole = log.read_bytes(), LogReader(log).load()
    start = data.rindex(frames.MAGIC)
    with log.open("rb") as file:
        blocks = [at for at, _ in frames._block_headers(file, start + 6, len(data))]
    assert len(blocks) == 1 + letters // 2**17
    for at in [*range(start, start + 6), *(block + n for block in blocks for n in range(3))]:
        for flipped in (*(1 << bit for bit in range(8)), *([0x3C, 0xFF] * (letters == 10))):
            log.write_bytes(data[:at] + bytes([data[at] ^ flipped]) + data[at + 1 :])
            with contextlib.suppress(LabError):
                reader = LogReader(log)
                assert (reader.load(), reader.torn_tail) == (whole, None), (at - start, flipped)


@given(st.randoms(use_true_random=False))
def test_a_large_frame_cut_anywhere_is_a_torn_tail(scratch, generated_lines, rng):
    header, *rows = generated_lines[0]
    padding = Handmade().whole_turn(rng.choice("ab") * 200_000).lines()[3]
    data = write_frames(scratch / "log.zstd", [header, b"".join(rows) + padding]).read_bytes()
    cut = rng.randrange(data.rindex(frames.MAGIC) + 1, len(data))
    (scratch / "log.zstd").write_bytes(data[:cut])
    log = LogText(scratch / "log.zstd")
    assert (b"".join(rows) + padding).startswith(b"".join(log.blocks()))
    assert log.torn_tail


def test_rows_appended_while_reading_are_left_for_the_next_read(tmp_path):
    lines = two_turns().lines()
    reader = LogReader(write_frames(tmp_path / "log.zstd", lines[:5]))
    with reader.path.open("ab") as file:
        file.write(zstandard.compress(lines[5])[:-9])
    reader.fold()
    assert (reader.event_count, reader.torn_tail) == (4, None)


def test_plugin_events_of_any_number_and_shape_are_kept(tmp_path):
    log = Handmade().whole_turn()
    for number in range(400):
        log.add(f"plugin/{number}", [number] if number % 2 else {"message": "x", "turn": "y"})
    reader = LogReader(log.whole_turn().write(tmp_path / "log.zstd"))
    assert [row.type for row in reader.load()] == [r["type"] for r in log.rows]


def test_a_lone_surrogate_is_one_code_unit_and_is_noted(tmp_path):
    def written(prompt):
        return Handmade().whole_turn(prompt).write(tmp_path / "log.zstd")

    assert measure_log(written("abc\ud83d")) == measure_log(written("abcd"))
    assert measure_log(written("\udc00\\ud83d🙂")) == measure_log(written("123456789"))
    reader = LogReader(written("\ud83d"))
    reader.fold()
    assert reader.lone_surrogate_seqs == [2]


def test_legacy_spellings_are_priced_like_todays(tmp_path):
    log = two_turns()
    expected = measure_log(log.write(tmp_path / "new.zstd"))
    for row in log.rows:
        if row["type"] == "user/message":
            row.update(type="steering/message", data={"turn": 1, "message": row["data"]})
        elif row["type"] == "assistant/message":
            row["data"]["content"] = row["data"].pop("message")["content"]
    assert measure_log(log.write(tmp_path / "old.zstd")) == expected


def edited(edit):
    lines = two_turns().lines()
    edit(lines)
    return lines


@pytest.mark.parametrize("name", ["log.jsonl", "log.zstd"])
@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (edited(lambda lines: lines.pop(3)), "gap, seq 2 is missing"),
        (edited(lambda lines: lines.insert(3, lines[2])), "seq 1 is a duplicate"),
        (edited(lambda lines: lines.pop(0)), "header is missing"),
        (edited(lambda lines: lines.insert(3, SECRET.encode() + b"\n")), "seq 2 is not JSON"),
        (edited(lambda ls: ls.insert(3, ls[3].replace(b"secret", b"\xff"))), "not JSON in UTF-8"),
        (edited(lambda ls: ls.insert(3, ls[3].replace(b"append", SECRET.encode()))), "malformed"),
        (edited(lambda ls: ls.insert(3, b'{"a":' + b"[" * 10**5 + b"\n")), "nested deeper"),
        ([b'{"type":"session","version":5,"id":"s"}\n'], "v5 probably comes from a fork"),
        ([b'{"type":"session","version":0}\n'], "header is malformed"),
        ([b"name,age\n", b"x,3\n"], "not a session log"),
        (["".join(map(bytes.decode, two_turns().lines())).encode("utf-16")], "UTF-8"),
        ([line.replace(b"\n", b"\r") for line in two_turns().lines()], "CR alone"),
        (edited(lambda ls: ls.insert(1, ls.pop(1).replace(b":61000", b":61.5"))), "$.time"),
        ([], "no header"),
    ],
)
def test_bad_input_gets_an_error_naming_the_file_and_the_cause(cli, tmp_path, name, lines, cause):
    log = write_frames(tmp_path / name, lines)
    for command in ("meter", "trace"):
        run = cli(command, log)
        assert (run.status, run.out) == (2, "")
        assert str(log) in run.err
        assert cause in run.err
        assert SECRET not in run.err


def test_a_plain_log_drops_a_damaged_end_that_holds_no_finished_turn(tmp_path):
    log = write_frames(tmp_path / "log.jsonl", edited(lambda lines: lines.pop(-3))[:-1])
    with pytest.warns(LabWarning, match="seq break"):
        assert measure_log(log).log_revision == len(two_turns().rows) - 3


@settings(max_examples=300)
@given(st.data())
@pytest.mark.filterwarnings("ignore::dshlab.LabWarning")
def test_mutated_logs_give_a_result_or_our_own_error(scratch, generated_lines, data):
    lines = list(data.draw(st.sampled_from(generated_lines)))
    rng = data.draw(st.randoms(use_true_random=False))
    values = [b"null", b"[]", b"{}", b'"x"', b"-1", b"1e999", b"9" * 30, b"true", b"[[0,1e9]]"]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(lines)) if rng.random() < 0.5 else -rng.randint(1, 8)
        parts = lines[at].split(b'":')
        field = rng.randrange(len(parts))
        # The old value stays behind under another key, so the line is still JSON.
        parts[field] = rng.choice(values) + b',"was":' + parts[field] if field else parts[field][1:]
        lines[at] = b'":'.join(parts)
    log = write_frames(scratch / "mutated.zstd", lines)
    for read in (measure_log, trace):
        try:
            read(log)
        except LabError as error:
            assert str(log) in str(error)


@pytest.mark.posix
@pytest.mark.skipif(sys.platform != "linux", reason="uses a Linux memory cap")
@pytest.mark.parametrize(
    ("piece", "cause"),
    [(b"x", "a row is longer"), (b"\n", "empty rows"), (None, "decompresses to more")],
)
def test_a_decompression_bomb_is_refused_within_a_gibibyte(tmp_path, piece, cause):
    filler = zstandard.compress((piece or b"x") * 8 * limits.MIB)
    bomb = Handmade().write(tmp_path / "bomb.zstd")
    with bomb.open("ab") as file:
        for seq in range(2_000):
            row = b'{"type":"p","seq":%d,"time":0,"data":"' % seq
            file.write(
                filler if piece else zstandard.compress(row) + filler + zstandard.compress(b'"}\n')
            )
    capped = ["sh", "-c", 'ulimit -v 1048576 && exec "$@"', "sh", sys.executable, "-m", "dshlab"]
    for command in ("meter", "trace"):
        run = subprocess.run([*capped, command, bomb], capture_output=True, text=True, timeout=60)
        assert run.returncode == 2
        assert cause in run.stderr


@pytest.mark.posix
@pytest.mark.skipif(sys.platform != "linux", reason="uses a Linux memory cap")
def test_rows_too_large_to_decode_do_not_end_a_scan_within_a_gibibyte(tmp_path):
    def log(name, start, filler, mib, end):
        opening = b'{"type":"user/message","seq":0,"time":0,"surfaceOp":"append","data":{"content":'
        rest = zstandard.compress(filler * (limits.MIB // len(filler))) * mib
        path = write_frames(tmp_path / name / "session.jsonl.zstd", [*Handmade().lines(), opening])
        with path.open("ab") as file:
            file.write(zstandard.compress(start) + rest + zstandard.compress(end))

    text_block = b'[{"type":"text","text":"'
    log("lists, nested", b'[{"a":[', b"[],", 100, b"[]]}]}}\n")
    log("unfinished lists", b'[{"a":[', b"[],", 100, b"[]")
    log("values", b'[{"a":[', b'"ab",', 100, b"0]}]}}\n")
    log("longer", text_block, b"x", 250, b'"}]}}\n')
    log("memory", text_block + "🙂".encode(), b"x", 100, b'"}]}}\n')
    log("whole", text_block, b"[],xxxxx", 40, b'"}]}}\n')
    capped = ["sh", "-c", 'ulimit -v 1048576 && exec "$@"', "sh", sys.executable, "-m", "dshlab"]
    run = subprocess.run([*capped, "trace", tmp_path], capture_output=True, text=True, timeout=60)
    causes = [line.split("session.jsonl.zstd: ")[1] for line in run.stderr.splitlines()]
    assert len(causes) == 5
    for cause, word in zip(
        causes, ["lists", "longer", "memory than the", "lists", "values"], strict=True
    ):
        assert word in cause


@given(st.recursive(st.text('[{,"\\a'), st.lists, max_leaves=12), st.integers(1, 9))
def test_only_what_lies_outside_strings_counts_towards_a_rows_limits(value, piece_bytes):
    def hollow(value):
        return "[" + ",".join(map(hollow, value)) + "]" if isinstance(value, list) else ""

    row = json.dumps(value, separators=",:").encode()
    pieces = [row[at : at + piece_bytes] for at in range(0, len(row), piece_bytes)]
    assert b"".join(large_rows._outside_strings(pieces)).decode() == hollow(value)


def test_two_hundred_levels_of_nesting_are_read(tmp_path):
    nested = "deep"
    for _ in range(200):
        nested = [nested]
    log = Handmade()
    log.user({"type": "note", "n": nested}, text(""))
    assert measure_log(log.write(tmp_path / "log.zstd")).surface_tokens == 107 + 4 + 4 + 4


@pytest.mark.parametrize("damage", [b"not json\n", b'{"type":"x/y","seq":9,"time":1,"data":{}}\n'])
def test_an_error_does_not_keep_the_log_open(tmp_path, monkeypatch, damage):
    """Windows cannot replace or delete an open file, so a repair would fail."""
    log = write_frames(tmp_path / "log.zstd", [*Handmade().lines(), damage])
    reader, file = LogReader(log), log.open("rb")
    monkeypatch.setattr(reader, "open", lambda: file)
    with pytest.raises(LabError) as caught:
        reader.load()
    assert (caught.value.path, file.closed) == (log, True)
