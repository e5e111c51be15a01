import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from dshlab import example_home, find_logs

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def runs():
    for path in NOTEBOOKS:
        cells = nbformat.read(path, as_version=4).cells
        code = [cell.source for cell in cells if cell.cell_type == "code"]
        marks = [pytest.mark.harness] * bool(re.search(r"blame\(|experiment\(", "".join(code)))
        yield pytest.param(path, False, id=path.stem, marks=marks)
        if code[0].startswith("LOG"):
            yield pytest.param(path, True, id=f"{path.stem}-own-logs", marks=marks)


@pytest.mark.parametrize(("path", "own_logs"), list(runs()))
def test_notebook_runs_and_shows_figures_and_tables(tmp_path, path, own_logs):
    shutil.copytree(ROOT / "results/reference", tmp_path / "results/reference")
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "commit notebooks without their outputs"
    if own_logs:
        home = example_home(tmp_path / "home")
        own = home if cells[0].source.startswith("LOGS") else find_logs(home)[0]
        cells[0].source = cells[0].source.replace("None", repr(str(own)), 1)
    cells[0].source = cells[0].source.replace("BLOCKS = 5", "BLOCKS = 1")
    for cell in cells:
        cell.source = cell.source.replace("(10_000, 40_000, 160_000)", "(500, 1_000, 2_000)")
        cell.source = cell.source.replace("Recipe(100_000", "Recipe(10_000")

    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path / "notebooks")

    shown = [kind for cell in cells for output in cell.outputs for kind in output.get("data", {})]
    assert shown.count("image/svg+xml") >= 2
    assert shown.count("text/html") >= 2
    outputs = str([cell.outputs for cell in cells])
    assert own_logs or not re.search("your sessions|from your logs", outputs, re.IGNORECASE)
