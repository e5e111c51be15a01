"""A CSV gives the same turns after a spreadsheet, or a message that names the cause."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab.diagnosis.tracing.table import write_csv
from dshlab.diagnosis.tracing.turn_csv import read_turns_csv
from dshlab.log.errors import LabError, LabWarning
from dshlab.log.turns import Turn

HEADER = (
    "session_id,turn,format,seq,state,outcome,prestep_ms,lower_bound_ms,compaction_ms,surface_nodes"
)
CLEAN = f"{HEADER}\na,5,0,45585,cold,stepped,16008.5,,0,120\nb,7,0,93333,cold,stalled,,22000,0,\n"
TURNS = [
    Turn("a", 5, 0, 45_585, "cold", "stepped", 16_008.5, None, 0, 120),
    Turn("b", 7, 0, 93_333, "cold", "stalled", None, 22_000, 0, None),
]


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "turns.csv").write_bytes(text.encode(encoding))
        return read_turns_csv(tmp_path / "turns.csv")

    return read_text


def resaved(change_row, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(map(change_row, csv.reader(CLEAN.splitlines())))
    return text.getvalue()


def with_numbers(spellings, **dialect):
    return resaved(lambda row: [spellings.get(cell, cell) for cell in row], **dialect)


SAME = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "title and blank rows": 'My "turns\n\n' + CLEAN.replace("\n", "\n,,,,,,,,,\n\n"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs, all quoted": resaved(list, delimiter="\t", quoting=csv.QUOTE_ALL),
    "columns reversed and added": resaved(lambda row: ["", *row[::-1], "note", ""]),
    "letter case": CLEAN.replace(HEADER, HEADER.replace("_", " ").title()).replace("cold", " Cold"),
    "header repeated": CLEAN.replace("\nb,", f"\n{HEADER}\nb,"),
    "empty last cell dropped": CLEAN.replace("0,\n", "0\n"),
    "thousands": with_numbers({"45585": "45,585", "16008.5": "16,008.50", "22000": "22,000"}),
    "German": with_numbers({"45585": "45.585", "16008.5": "16.008,5"}, delimiter=";"),
    "French": with_numbers({"45585": "45\u202f585", "16008.5": "16 008,5"}, delimiter=";"),
    "pandas floats": with_numbers({"120": "120.0", "0": "0.0", "": "NaN"}),
    "blanks filled with 0": CLEAN.replace("stalled,,", "stalled,0,"),
    "exact scientific": with_numbers({"45585": "4.5585E+04"}),
}
CAUSES = {
    "no header row with the column seq": CLEAN.replace(",seq,", ",size,"),
    "column turn appears twice": CLEAN.replace("surface_nodes", "surface_nodes,turn"),
    "line 3: lower_bound_ms '22.000' could hold a decimal mark": with_numbers(
        {"22000": "22.000", "16008.5": "16008"}, delimiter=";"
    ),
    "in another way": with_numbers({"45585": "45.585"}),
    "line 2: seq '4.56E.04' lost digits": with_numbers({"45585": "4.56E+04"}),
    "session_id '1.2E.17' was read as a number": with_numbers({"a": "1.2E+17"}),
    "line 2: seq '-3' is not a whole number": with_numbers({"45585": "-3"}),
    "prestep_ms 'inf' is not a number": with_numbers({"16008.5": "inf"}),
    "line 3: seq is empty": with_numbers({"93333": ""}),
    "state 'chilly' is not one of": CLEAN.replace("cold", "chilly"),
    "line 2: the outcome is stepped, but": with_numbers({"16008.5": ""}),
    "line 3: a turn that is stalled has no prestep_ms": CLEAN.replace("stalled,,", "stalled,5,"),
    "line 2: 11 cells": CLEAN.replace("45585", "45,585"),
    "line 3: only 8 cells": CLEAN[:-6],
    "no header row": "",
}


@pytest.mark.parametrize("name", SAME)
@pytest.mark.filterwarnings("error")
def test_resaved_files_give_the_same_turns(read, name):
    assert read(SAME[name]) == TURNS


@pytest.mark.parametrize("cause", CAUSES)
def test_damage_is_named(read, cause):
    with pytest.raises(LabError, match=cause):
        read(CAUSES[cause])


def test_another_encoding_is_named(read):
    with pytest.raises(LabError, match="not UTF-8"):
        read("会话\n" + CLEAN, "gbk")


def test_what_powershell_redirects_is_read(read):
    assert read("\ufeff" + CLEAN.replace("\n", "\r\n"), "utf-16-le") == TURNS


def test_a_total_row_is_skipped_aloud(read):
    with pytest.warns(LabWarning, match="1 row with no turn, from line 4"):
        assert read(CLEAN + "Total,12,0,138918,,,16008.5,22000,0,120\n") == TURNS


def test_clock_times_that_excel_rounded_are_dropped_aloud(read):
    text = resaved(lambda row: [*row, "start_time_ms" if row[1] == "turn" else "1.78712E+12"])
    with pytest.warns(LabWarning, match="rounded start_time_ms"):
        assert read(text) == TURNS


def test_ten_columns_show_a_compaction_by_its_smaller_surface(read):
    rows = [
        f"a,{n},0,{n}000,cold,stepped,9,,0,{nodes}" for n, nodes in enumerate((80, 79, 4, 90), 1)
    ]
    turns = read("\n".join([HEADER, *rows, "b,9,0,9000,cold,stepped,9,,0,3"]))
    assert [turn.compactions_before for turn in turns] == [0, 0, 1, 1, 0]


@given(
    st.text("=+-@'\",;|é1 x", min_size=1).map(str.strip).filter(bool),
    st.integers(0, 10**7) | st.floats(0, 1e7),
)
def test_what_trace_writes_is_read_back(read, session_id, ms):
    turn = Turn(session_id, 3, 4, 9, "fork", "stepped", ms, None, 2, 0, True, 1, "=p", 1.7e12, None)
    text = io.StringIO()
    write_csv([turn], text)
    assert read(text.getvalue()) == [turn]
