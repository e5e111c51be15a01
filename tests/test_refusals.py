"""Bad usage and bad input: exit status 2, a message that names the cause, and no file changed."""

import json
import shlex
import zipfile

import pytest

import dshlab
from dshlab.diagnosis.guard_settings import FILE_NAME
from dshlab.diagnosis.tracing.turn_csv import sheet
from dshlab.log import limits
from handmade import write_frames
from repair_sessions import Session


@pytest.fixture
def files(tmp_path):
    for name in "ab":
        Session(id=name).poisoned_turn().write(tmp_path / f"logs/{name}/session.jsonl.zstd")
        write_frames(tmp_path / f"broken/{name}/session.jsonl.zstd", [b"no log\n"])
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited" / FILE_NAME).write_text("[]")
    (tmp_path / "list.json").write_text("[1]")
    (tmp_path / "plugin.mjs").write_text("export function apply() {}")

    def read_all():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = read_all()
    yield
    assert read_all() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("scan logs --release 0.2.1rc2", "Add --verify"),
        ("scan logs --calibration logs --warn-seq 5", "Give either"),
        ("scan logs --calibration logs", "Give a folder written by `dshlab calibrate`"),
        ("scan logs --calibration edited", "is not as `dshlab calibrate` wrote it"),
        ("trace logs --csv --json", "Choose one"),
        ("trace broken", "None of the 2 logs could be read"),
        ("blame", "No session was named"),
        ("repair logs --undo", "nothing to undo"),
        ("repair logs/a --undo --verify", "no other option"),
        ("repair logs/a logs/b -o out.zstd", "Name one session"),
        ("repair logs/a -o nowhere/out.zstd", "There is no folder"),
        ("calibrate --measure --format v4", "use --release"),
        ("growth --plugin plugin.mjs --config list.json", "must hold an object"),
        ("generate --seq 10000 --restarts 90 -o out.zstd", "restarts need more"),
    ],
)
@pytest.mark.usefixtures("files")
def test_a_command_says_what_is_wrong(cli, command, cause):
    run = cli(*shlex.split(command))
    assert run.status == 2
    assert cause in run.err


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"format": 2}, "not v2"),
        ({"fault": "flood"}, "no fault 'flood'"),
        ({"result_tokens": 10**9}, "at most"),
        ({"restarts": 1, "forks": 2}, "cannot exceed"),
    ],
)
def test_a_recipe_that_cannot_be(knobs, cause):
    with pytest.raises(dshlab.LabError, match=cause):
        dshlab.Recipe(1000, **knobs)


@pytest.mark.usefixtures("files")
def test_a_repair_goes_to_one_place(tmp_path):
    with pytest.raises(dshlab.LabError, match="Choose one"):
        dshlab.repair_log(tmp_path / "logs/a", output=tmp_path / "out.zstd", apply=True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000 + b"]" * 100_000, "nested deeper"),
        (
            json.dumps(
                {"type": "text-chunks", "seq0": 0, "time0": 1, "data": {"dt": [1], "texts": []}}
            ).encode(),
            "chunks and their times do not fit",
        ),
    ],
    ids=["a list", "too deep", "a short run"],
)
def test_a_row_with_no_place_among_the_events(tmp_path, row, cause):
    header, *rows = Session().lines()
    log = write_frames(tmp_path / "log.zstd", [header, row + b"\n", *rows])
    [found] = dshlab.scan(log).sessions[0].findings
    assert (found.code, cause in found.message) == ("unreadable", True)


def zipped(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(Session().write(tmp_path / name), name)
    return tmp_path / "export.zip"


def test_a_zip_with_a_password(tmp_path):
    export = zipped(tmp_path, "session.jsonl")
    content = bytearray(export.read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1  # The flag in the zip's list of files.
    export.write_bytes(content)
    with pytest.raises(dshlab.LabError, match="has a password"):
        dshlab.measure_log(export)


def test_a_compressed_log_too_large_to_take_from_a_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ZIPPED_ZSTD_BYTES", 100)
    with pytest.raises(dshlab.LabError, match="Unpack the zip first"):
        dshlab.measure_log(zipped(tmp_path, "session.jsonl.zstd"))


def test_a_table_past_its_limit(cli, tmp_path, monkeypatch):
    Session().write(tmp_path / "log.zstd")
    (tmp_path / "turns.csv").write_text(cli("trace", "log.zstd", "--csv").out)
    monkeypatch.setattr(sheet, "MAX_BYTES", 100)
    assert "larger than the limit" in cli("calibrate", "turns.csv").err
