import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def unwatched_drafts(monkeypatch):
    """For a test file that imports it: spares each repair the process that cleans after a kill."""

    @contextmanager
    def folder(parent):
        with tempfile.TemporaryDirectory(dir=parent) as name:
            yield Path(name)

    monkeypatch.setattr("dshlab.scratch.scratch_folder", folder)
