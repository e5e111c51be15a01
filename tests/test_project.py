"""Rules that hold across the whole package."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import dshlab
from dshlab.cli.main import COMMANDS

PACKAGE = Path(dshlab.__file__).parent


def test_one_name_means_one_type():
    names = Counter(
        node.name
        for source in PACKAGE.rglob("*.py")
        for node in ast.parse(source.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert names["Setup"] == 1
    assert [name for name, times in names.items() if times > 1] == []


def test_no_file_imports_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("dshlab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "dshlab.harness.builds.choosing" in imports["dshlab.harness.driver"]
    TopologicalSorter(imports).prepare()  # Its CycleError names the files.


@pytest.mark.parametrize("command", ["meter", "trace", "scan", "repair"])
def test_reading_commands_start_without_the_scientific_stack(tmp_path, command):
    log = dshlab.generate(dshlab.Recipe(500, fault="dangling-call"), tmp_path / "log.zstd").path
    words = [sys.executable, "-X", "importtime", "-m", "dshlab", command, log]
    run = subprocess.run(words, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode in (0, 1)
    assert "msgspec" in imported
    assert not imported & {"numpy", "pandas", "scipy", "matplotlib"}
    if command == "scan":  # Each of these costs a small scan a few percent.
        assert not imported & {"hashlib", "statistics", "http", "dshlab.meter"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(cli, command):
    assert f"  dshlab {command}" in cli(command, "--help").out.partition("example")[2]


def test_version_and_bad_usage(cli):
    assert cli("--version").out == f"dshlab {dshlab.__version__}\n"
    assert cli("frobnicate").status == 2
    assert "examples:" in cli().out


@pytest.mark.parametrize(
    "words",
    [
        *([command] for command in ("meter", "trace", "scan", "repair", "replay", "blame")),
        *(["calibrate"], ["calibrate", "--measure"], ["report"], ["bench", "--logs"]),
        ["compare", "."],
    ],
    ids=" ".join,
)
def test_a_missing_path_is_named_and_nothing_is_written(cli, tmp_path, words):
    run = cli(*words, "no-such-place")
    assert (run.status, run.out) == (2, "")
    assert "no-such-place" in run.err
    assert not list(tmp_path.iterdir())


def test_the_checkout_has_no_symlink_for_windows_to_break():
    root = Path(__file__).parents[1]
    files = [path for name in ("corpora", "docs", "lab") for path in (root / name).rglob("*")]
    assert root / "corpora/README.md" in files
    assert [path for path in files if path.is_symlink()] == []


@pytest.mark.parametrize(("option", "status"), [([], 0), (["--no-skips"], 1)])
def test_a_skip_fails_the_run_that_ci_makes(tmp_path, option, status):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_one.py").write_text("import pytest\ndef test_it(): pytest.skip('no')")
    words = [sys.executable, "-m", "pytest", *option]
    assert subprocess.run(words, cwd=tmp_path, capture_output=True).returncode == status


def test_every_public_name_loads_and_is_documented():
    reference = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    for name in dshlab.__all__:
        assert getattr(dshlab, name)
        assert f"`{name}" in reference or f"`dshlab.{name}" in reference, name


def test_every_type_that_a_public_function_returns_is_public():
    public = [getattr(dshlab, name) for name in dshlab.__all__]
    returned = {
        name
        for function in filter(inspect.isfunction, public)
        for name in re.findall(r"\b[A-Z]\w+", str(function.__annotations__["return"]))
    }
    assert {"Blame", "Turn"} <= returned
    assert returned - {"Path", "None", *dshlab.__all__} == set()
