"""What each release documented still works, and what it stored still opens.

records-v1 holds the records of 0.1.0, and archives of results as 0.2.0 and 0.3.0 wrote them.
None is ever edited.
"""

import inspect
import json
import shlex
import shutil
import tarfile
from operator import attrgetter
from pathlib import Path

import msgspec
import pytest

import dshlab
from browser import assert_fits_the_screen, opened
from dshlab.cli.main import build_parser
from dshlab.records.store import RecordFile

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
    **dict.fromkeys(("Bundle", "Compaction", "Comparison", "Experiment", "Generated"), ""),
    **dict.fromkeys(("GrowthCheck", "Repairs", "Replay", "Reproduction", "StockAdvice"), ""),
    "Budgets": "warn_ms danger_ms quantile",
    "Harness.resume": "log timeout_s",
    "Harness.turn": "text timeout_s",
    "Harness.measure": "via timeout_s",
    "LogReader": "",
    "Plugin": "path config",
    "Recipe": "seq format seed surface_nodes result_tokens restarts compactions forks fault",
    "Recipe.uniform": "seq surface_nodes format result_tokens",
    "Setup": "release plugins profile patch env web stock_node trust_plugins "
    "dsh workspace run_programs hold_network preload",
    "TokenMeter": "format_version home",
    "bench": "logs quick out",
    "blame": "log out setup timeout_s remedies",
    "build_report": "directory results",
    "bundled_plugin": "name",
    "calibrate_by_measuring": "log out setup budgets time_limit_s growth history log_format",
    "calibrate_from_history": "paths out budgets log_format workers",
    "calibrated_zones": "results",
    "compare": "before after margin floor_ms",
    "example_home": "folder",
    "experiment": "arms logs blocks out warm_turns timeout_s time_limit_s seed",
    "find_homes": "",
    "find_logs": "paths",
    "generate": "recipe output",
    "growth": "plugin out setup budget_ms max_seq time_limit_s",
    "harness.find_profile": "name",
    "harness.install": "release stock_node",
    "load_experiment": "directory",
    "load_stall": "directory",
    "measure_log": "log",
    "read_results": "directory study",
    "read_turns_csv": "path",
    "repair_log": "log output apply verify release dsh split mark_ignorable",
    "repair_logs": "paths apply verify release dsh split mark_ignorable workers",
    "reproduce_poison": "out quick",
    "reproduce_stall": "out quick",
    "scan": "paths zones workers verify release dsh",
    "share": "log output setup blame",
    "time_replay": "log expanded quick out",
    "trace": "paths workers",
    "undo_repairs": "paths",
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


# The stored values that a migration does not carry over, and why nothing is lost with them.
IMPLIED = {
    "blame": {"$.rows[].stage": "The kind of a process's last wait says how far it got."},
    "growth": {
        "$.rows[].outcome": "It follows from the outcomes of the waits.",
        **{
            f"$.rows[].charges.{kind}.stock_quiet_ms.{part}": reason
            for kind in ("boot", "open", "cold", "warm")
            for part, reason in (
                ("not attributed", "It is the wait less its shares, over the slowdown."),
                ("after the request", "It is the whole turn less its wait, over the slowdown."),
            )
        },
    },
    "stall": {
        "$.rows[].type": "It named the kind of row, as the kind of each wait now does.",
        "$.rows[].release": "It is part of the arm's name.",
        "$.settings.rules.planted_recovery[]": "A rule of 0.1.0, which no release since applies.",
    },
}


def values_in(stored, place="$"):
    """Each value with its place. Zeros and empty values are left out, as records omit them."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            yield from values_in(value, f"{place}.{key}")
    elif isinstance(stored, list):
        for value in stored:
            yield from values_in(value, f"{place}[]")
    elif stored:
        yield place, stored


def lost_in_migration(stored, read):
    """The places whose stored value is nowhere in what was read."""
    found = {value for _, value in values_in(read)}
    return {place for place, value in values_in(stored) if value not in found}


def lost(stored, read, place="$"):
    """The places whose stored value is not in what was read. That may have more fields."""
    if isinstance(stored, dict) and isinstance(read, dict):
        pairs = [(value, read.get(key, ...), f"{place}.{key}") for key, value in stored.items()]
    elif isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        pairs = [(*pair, f"{place}[]") for pair in zip(stored, read, strict=True)]
    else:
        return {place}
    return {where for one, other, at in pairs if one != other for where in lost(one, other, at)}


@pytest.fixture
def read_whole(monkeypatch):
    """Analyse a folder, and check that each value of each record file was read."""
    loaded, load = {}, RecordFile.load

    def noting(self, directory):
        records = load(self, directory)
        loaded[self.path(directory)] = self, records
        return records

    def read(folder):
        results = dshlab.read_results(folder)
        for path in folder.glob("*.records.jsonl"):
            heading, *rows = map(json.loads, path.read_bytes().splitlines())
            del heading["dshlab_records"]
            file, records = loaded[path]
            check = lost_in_migration if file.from_format_1 else lost
            places = check(heading | {"rows": rows}, json.loads(msgspec.json.encode(records)))
            assert places - IMPLIED.get(file.study, {}).keys() == set(), path.name
        return results

    monkeypatch.setattr(RecordFile, "load", noting)
    return read


@pytest.mark.parametrize("records", RECORDS_V1, ids=lambda path: path.name)
def test_the_records_of_0_1_0_open_whole(tmp_path, records, read_whole):
    shutil.copy(records, tmp_path)
    assert read_whole(tmp_path).answers


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for path in TESTS.glob("records-v1/*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder / path.name.removesuffix(".tar.xz"), filter="data")
    return folder


@pytest.mark.parametrize(
    ("run", "chapters", "facts"),
    [
        ("0.2.0/bench", 5, ["140 ms", "23 s", "21,600 tokens", "7.1 ms", "dsh-tools", "1,000,000"]),
        ("0.2.0/blame", 1, ["dsh-jiyi", "1.67 s", "- id: jiyi"]),
        ("0.2.0/calibrate", 1, ["27,600 tokens", "300,000 seq"]),
        ("0.2.0/experiment", 1, ["17.1 s"]),
        ("0.2.0/growth", 1, ["per-message", "600 ms", "surface.mjs:3"]),
        ("0.3.0/reference", 5, ["dsh-tools", "1,000,000"]),
        ("0.3.0/blame", 1, ["slow-memory", "1.65 s"]),
        ("0.3.0/calibrate", 1, ["do nothing", "6,000 seq"]),
        ("0.3.0/experiment", 1, ["`slow`", "Too few runs"]),
        ("0.3.0/growth", 1, ["slow-memory", "10,000 seq"]),
    ],
)
def test_the_results_of_later_releases_open_whole(stored, read_whole, run, chapters, facts):
    results = read_whole(stored / run)
    assert len(results.chapters) >= chapters
    assert [fact for fact in facts if fact not in str(results.answers)] == []
    assert dshlab.compare(stored / run, stored / run).changes


def test_the_other_files_of_0_2_0_are_still_read(stored):
    assert dshlab.calibrated_zones(stored / "0.2.0/calibrate").warn_seq == 38_342
    assert dshlab.scan(stored / "0.2.0/bundle.zip").sessions[0].events == 100
    # Its report and figure are known as the lab's own, and so may be replaced.
    assert dshlab.build_report(stored / "0.2.0/growth").answers[0].verdict == "No"


@pytest.mark.posix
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
