import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

from dshlab.cli.main import main
from dshlab.harness.builds.cache import cache_folder

gc.set_threshold(50_000)  # As the program does.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin in every process.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


SHARED = Path(__file__).parents[2] / "shared"
HAS_SHARED = (SHARED / "recorded-logs").is_dir()
IS_WINDOWS = os.name == "nt"

# Elsewhere the other tests cover the same ground. These still run there when they are named.
collect_ignore = [] if IS_WINDOWS else ["windows"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def pytest_report_header():
    return None if HAS_SHARED else "../shared is absent: the extra tests on its logs are left out"


def pytest_collection_modifyitems(config, items):
    # The long tests come first, so that no worker is left with one at the end.
    items.sort(key=lambda item: item.get_closest_marker("harness") is None)
    config.hook.pytest_deselected(items=[item for item in items if not _applies(item)])
    items[:] = filter(_applies, items)


def _applies(item):
    if IS_WINDOWS and item.get_closest_marker("posix"):
        return False
    return HAS_SHARED or "shared" not in item.fixturenames


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def no_real_home(tmp_path_factory):
    """A command with no path must never find the sessions of whoever runs the tests."""
    pip_settings = [
        *platformdirs.user_config_path("pip", appauthor=False, roaming=True).glob("pip.*"),
        *Path.home().glob(".pip/pip.conf"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSHLAB_CACHE", str(cache_folder()))
        if pip_settings and "PIP_CONFIG_FILE" not in os.environ:  # It may name a mirror.
            patch.setenv("PIP_CONFIG_FILE", str(pip_settings[0]))
        patch.setenv("MPLCONFIGDIR", str(platformdirs.user_cache_path("matplotlib")))
        patch.delenv("DSH_HOME", raising=False)
        nobody = str(tmp_path_factory.mktemp("user"))
        for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "XDG_CONFIG_HOME"):
            patch.setenv(name, nobody)
        yield


@pytest.fixture(scope="session")
def shared():
    """Logs written by the real harness and by its users, kept beside the checkout."""
    return SHARED


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, from a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capsys.readouterr())

    return run
