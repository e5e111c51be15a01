"""What 0.1.0 documented still works, and what it stored still opens."""

import inspect
import shlex
import shutil
from operator import attrgetter
from pathlib import Path

import pytest

import dshlab
from browser import assert_fits_the_screen, opened
from dshlab.cli.main import build_parser

TESTS = Path(__file__).parent
RECORDS_V1 = sorted(TESTS.glob("records-v1/*.records.jsonl"))

# Each documented name, with the parameters that the docs showed.
NAMES = {
    **dict.fromkeys(("Blame", "Calibration", "LabError", "LabWarning", "Measurement"), ""),
    **dict.fromkeys(("Repair", "Report", "Results", "Scan", "Trace", "Turn", "Zones"), ""),
    **dict.fromkeys(("tables.FIELD_TURNS", "tables.PUBLISHED_TURNS", "harness.Loaded"), ""),
    **dict.fromkeys(("harness.HarnessExited", "harness.HarnessTimeout", "harness.Reply"), ""),
    **dict.fromkeys(("harness.HarnessUnavailable", "harness.LogRefused", "harness.ToolCall"), ""),
    **dict.fromkeys(("harness.TurnResult", "harness.CompactResult", "harness.Measurement"), ""),
    "Budgets": "warn_ms danger_ms quantile",
    "Harness.resume": "log timeout_s",
    "Harness.turn": "text timeout_s",
    "Harness.measure": "via timeout_s",
    "LogReader": "",
    "Plugin": "path config",
    "Recipe": "seq format seed",
    "Setup": "release plugins profile patch env web stock_node allow_network",
    "TokenMeter": "format_version",
    "bench": "logs quick out",
    "blame": "log out setup timeout_s",
    "build_report": "directory",
    "bundled_plugin": "name",
    "calibrate_by_measuring": "log out setup budgets",
    "calibrate_from_history": "paths out budgets",
    "calibrated_zones": "results",
    "compare": "before after margin floor_ms",
    "example_home": "folder",
    "find_logs": "paths",
    "generate": "recipe output",
    "harness.find_profile": "name",
    "harness.install": "release stock_node",
    "load_stall": "directory",
    "measure_log": "log",
    "read_results": "directory study",
    "read_turns_csv": "path",
    "repair_log": "log output apply verify",
    "reproduce_poison": "out quick",
    "reproduce_stall": "out quick",
    "scan": "paths zones workers",
    "time_replay": "log expanded quick out",
    "trace": "paths workers",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_released_name_takes_its_released_parameters(name):
    found = attrgetter(name)(dshlab)
    assert found
    for parameter in NAMES[name].split():
        assert parameter in inspect.signature(found).parameters


def test_released_commands_are_still_understood():
    lines = (TESTS / "released-commands.txt").read_text(encoding="utf-8").splitlines()
    assert len(lines) > 40
    for line in lines:
        words = shlex.split(line)[1:]
        assert build_parser(words[0]).parse_args(words).run


@pytest.mark.parametrize("records", RECORDS_V1, ids=lambda path: path.name)
def test_records_of_format_1_open_whole(tmp_path, records):
    shutil.copy(records, tmp_path)
    results = dshlab.read_results(tmp_path)
    assert results.answers
    rows = len(records.read_bytes().splitlines()) - 1
    assert [len(chapter.records.rows) for chapter in results.chapters] == [rows]


def test_a_report_of_them_all_reads_offline_on_a_phone_and_in_print(tmp_path):
    html = dshlab.build_report(shutil.copytree(TESTS / "records-v1", tmp_path / "run")).html
    with opened(html) as (page, requests, _):
        assert requests == [html.as_uri()]
        assert page.locator(".answer").first.bounding_box()["y"] < 150
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert page.locator("img").count() >= 8
        assert_fits_the_screen(page)
        page.set_viewport_size({"width": 700, "height": 1_000})  # The width of a printed page.
        page.emulate_media(media="print")
        assert_fits_the_screen(page)
