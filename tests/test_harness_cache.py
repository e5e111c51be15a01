"""The release cache, against a folder of wheels that pip is pointed at as its only index."""

import hashlib
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Barrier, Thread

import pytest

from dshlab import LabError
from dshlab.harness import HarnessUnavailable, Setup, release_for_format
from dshlab.harness.builds.cache import cached, unpacked
from dshlab.harness.builds.releases import Wheel


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def wheel_sha256(tmp_path, monkeypatch):
    path = tmp_path / "toy-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        program = zipfile.ZipInfo("toy/run")
        program.external_attr = 0o755 << 16
        wheel.writestr(program, "hello")
        wheel.writestr(
            "toy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n"
        )
        wheel.writestr("toy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_wheel_comes_once_from_the_index_that_pip_is_set_to(cache, wheel_sha256, tmp_path):
    wheel = Wheel("toy", "1.0", ("0" * 64, wheel_sha256))
    program = unpacked(wheel) / "toy" / "run"
    assert program.read_bytes() == b"hello"
    assert os.access(program, os.X_OK)
    next(tmp_path.glob("*.whl")).unlink()
    assert [unpacked(wheel)] == list(cache.iterdir())


@pytest.mark.parametrize(("version", "complaint"), [("1.0", "HASHES"), ("2.0", "No matching")])
def test_a_wrong_or_missing_wheel_is_refused_whole(cache, wheel_sha256, version, complaint):
    with pytest.raises(HarnessUnavailable, match=complaint):
        unpacked(Wheel("toy", version, ("0" * 64,)))
    assert not list(cache.iterdir())


@pytest.mark.parametrize(
    ("status", "platform", "cause"),
    [
        (403, None, "PIP_INDEX_URL.*403.*Accès"),
        (404, None, "PIP_INDEX_URL.*404"),
        (403, "any", "PIP_INDEX_URL.*403"),
        (403, "other", "no wheel for this platform"),
    ],
)
def test_a_mirror_that_refuses_is_told_from_a_platform_without_a_wheel(
    cache, monkeypatch, status, platform, cause
):
    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            is_listing = platform and self.path == "/toy/"
            self.send_response(200 if is_listing else status, "Accès")
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<a href="toy-1.0-py3-none-{platform}.whl">toy</a>'.encode())

    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("PYTHONIOENCODING", "gbk")  # As for a pipe in code page 936.
    with HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{mirror.server_port}")
        Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(HarnessUnavailable, match=cause):
            unpacked(Wheel("toy", "1.0", ("0" * 64,)))
        mirror.shutdown()


def test_an_entry_is_built_with_the_permissions_of_any_new_folder(cache):
    """On Windows, a private folder that an administrator made is closed to the user."""
    modes = []
    cached("entry", lambda folder: modes.append(folder.stat().st_mode))
    assert modes == [cache.stat().st_mode]


def test_an_interrupted_install_leaves_nothing(cache):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("entry", interrupted)
    assert not list(cache.iterdir())


def test_concurrent_installs_agree_on_one_whole_entry(cache):
    all_building = Barrier(3)

    def build(folder):
        (folder / "first").touch()
        all_building.wait(timeout=30)
        (folder / "second").touch()

    with ThreadPoolExecutor(3) as pool:
        (entry,) = set(pool.map(lambda _: cached("entry", build), range(3)))
    assert list(cache.iterdir()) == [entry]
    assert {path.name for path in entry.iterdir()} == {"first", "second"}


def test_what_a_killed_install_left_is_cleared_but_a_running_one_is_not(cache):
    for name in (".partial-old", ".partial-running"):
        (cache / name).mkdir(parents=True)
    os.utime(cache / ".partial-old", (0, 0))
    cached("entry", lambda _: None)
    assert {path.name for path in cache.iterdir()} == {".partial-running", "entry"}


def test_an_unusable_cache_names_the_way_out(cache):
    cache.touch()
    with pytest.raises(HarnessUnavailable, match="DSHLAB_CACHE"):
        cached("entry", lambda _: None)


def test_releases_are_chosen_by_format_or_by_either_spelling():
    chosen = [release_for_format(version).version for version in range(5)]
    assert chosen == ["0.1.2rc1", "0.1.5rc1", "0.1.5rc1", "0.1.5rc1", "0.2.1rc2"]
    assert Setup(release="0.1.2-rc.1").release == "0.1.2rc1"
    with pytest.raises(LabError, match=r"not one of 0\.1\.2rc1"):
        Setup(release="9")
