"""The reference report is what its records give, and the docs quote it rightly."""

import re
import shutil
from pathlib import Path

import pytest

from dshlab import build_report, compare

pytestmark = pytest.mark.xdist_group("reference")
ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results/reference"
FIGURE = re.compile(r"\d[\d,.]* (?:ms|s|µs)\b|\d{1,3}(?:,\d{3})+")


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rebuilt")
    for records in REFERENCE.glob("*.records.jsonl"):
        shutil.copy(records, folder)
    build_report(folder)
    return folder


def test_the_whole_report_is_what_its_records_give(rebuilt):
    def page(folder):  # The bytes of a picture depend on matplotlib's version.
        return re.sub(r'src="data:[^"]*"', "", read(folder / "report.html"))

    def figures(folder):
        return sorted(path.name for path in (folder / "figures").iterdir())

    assert read(rebuilt / "report.md") == read(REFERENCE / "report.md")
    assert page(rebuilt) == page(REFERENCE)
    assert figures(rebuilt) == figures(REFERENCE)
    assert compare(REFERENCE, rebuilt).regressions == 0


def unsupported(text, source):
    """The sentences and rows of `text` whose figures stand together in no line of `source`."""
    lines = [FIGURE.findall(line) for line in source.splitlines()]
    parts = re.split(r"(?<=\.)\s+|\n(?=\|)|\n\n", text)
    quoted = [(part, FIGURE.findall(part.replace("\n", " "))) for part in parts]
    assert any(figures for _, figures in quoted)
    return [part for part, figures in quoted if not any({*figures} <= {*ours} for ours in lines)]


def test_the_findings_quote_the_records(rebuilt):
    findings, report = read(ROOT / "docs/findings.md"), read(rebuilt / "report.md")
    assert unsupported(findings, report) == []
    assert unsupported(re.sub(r"\d+ ms", "987 ms", findings, count=2), report)
    copied = [row for row in findings.splitlines() if re.match(r"\|.*Yes: ", row)]
    assert len(copied) == 5
    fitted = re.search(r"log-copying plugin fits (\d+) of", findings)[1]
    assert f"log-copying plugin. It fits {fitted} observations" in report
    assert [row for row in copied if row not in report] == []


def test_the_readme_quotes_the_records(rebuilt):
    report = read(rebuilt / "report.md")
    speeds = read(ROOT / "results/speed-table.md").partition("**v0, 1M seq**")[2]
    scan_ms = re.search(r"\| scan \| (\d+) ", speeds)[1]
    source = report.partition("\n## ")[0] + f"\n{scan_ms} ms"
    assert unsupported(read(ROOT / "README.md"), source) == []
