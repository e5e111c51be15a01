import msgspec
import pytest

from dshlab import LabError
from dshlab.records.store import FORMAT_VERSION, RecordFile


class Settings(msgspec.Struct):
    seed: int


class Reading(msgspec.Struct):
    label: str
    time_ms: float


STUDY = RecordFile("study", Settings, Reading)
ROWS = [Reading("a\u2028字", 1.5), Reading("b", 2)]


@pytest.fixture
def file(tmp_path):
    with STUDY.create(tmp_path, Settings(7)) as save:
        for row in ROWS:
            save(row)
    return STUDY.path(tmp_path)


def set_format(file, version):
    heading = b'"dshlab_records":%d'
    file.write_bytes(file.read_bytes().replace(heading % FORMAT_VERSION, heading % version))


def test_rows_are_on_disk_as_soon_as_they_are_saved(tmp_path):
    with STUDY.create(tmp_path, Settings(7)) as save:
        save(ROWS[0])
        records = STUDY.load(tmp_path)
    assert (records.settings, records.rows) == (Settings(7), ROWS[:1])
    assert records.machine.cores >= 1


def test_a_run_killed_in_mid_row_keeps_the_rows_before(file):
    whole = file.read_bytes()
    for cut in range(2, len(whole) - whole.index(b'{"label":"a') - 1):
        file.write_bytes(whole[:-cut])
        assert STUDY.load(file.parent).rows == ROWS[: int(cut <= 27)], cut


def test_records_that_went_through_git_on_windows_read_the_same(file):
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert STUDY.load(file.parent).rows == ROWS


def test_a_newer_format_names_the_fix(file):
    set_format(file, FORMAT_VERSION + 1)
    with pytest.raises(LabError, match="Upgrade dshlab"):
        STUDY.load(file.parent)


def test_only_an_old_format_is_migrated_and_the_file_stays_as_it_is(file):
    study = RecordFile("study", Settings, Reading, lambda _, rows: ({"seed": 8}, rows[::-1]))
    assert study.load(file.parent).rows == ROWS
    set_format(file, 1)
    stored = file.read_bytes()
    records = study.load(file.parent)
    assert (records.settings, records.rows) == (Settings(8), ROWS[::-1])
    assert file.read_bytes() == stored


def test_a_damaged_row_is_an_error_and_not_a_silent_loss(file):
    file.write_bytes(file.read_bytes().replace(b"1.5", b'"soon"'))
    with pytest.raises(LabError, match="time_ms"):
        STUDY.load(file.parent)


def test_a_name_with_a_lone_surrogate_can_be_saved(tmp_path):
    with STUDY.create(tmp_path, Settings(7)) as save:
        save(Reading("a\ud800", 1))
    assert STUDY.load(tmp_path).rows == [Reading("a\\ud800", 1)]
