"""The user's own DSH: finding it, checking it, and only reading it."""

import json
import os
import re
import shutil
import socket
import struct
from pathlib import Path

import pytest

from dshlab import LabError, LabWarning
from dshlab.harness import (
    RELEASES,
    Build,
    Harness,
    HarnessExited,
    HarnessUnavailable,
    Setup,
    build_of,
    choose_build,
    install,
)
from dshlab.harness.builds import build as builds
from dshlab.harness.builds import choosing
from dshlab.harness.builds.cache import cache_folder, entry_name, unpacked
from dshlab.harness.builds.finding import DSH_PACKAGE, locate_install
from dshlab.harness.builds.releases import STOCK_NODE, Wheel
from dshlab.harness.process import HarnessProcess
from planted import make_profile, plant

MANIFEST = json.dumps({"name": "@deepseek-ai/dsh", "bin": {"dsh": "lib/bin.js"}})


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def package_in(folder):
    write(folder / DSH_PACKAGE / "lib/bin.js")
    return write(folder / DSH_PACKAGE / "package.json", MANIFEST).parent


def asar(path, files):
    """Packs files as Electron does. None stands for one that lies beside the archive."""
    top, data = {"files": {}}, b""
    for name, text in files.items():
        folder = top
        for part in name.split("/"):
            folder = folder.setdefault("files", {}).setdefault(part, {})
        folder |= {"offset": str(len(data)), "size": len(text)} if text else {"unpacked": True}
        data += (text or "").encode()
    index = json.dumps(top).encode()
    padded = index + b"\0" * (-len(index) % 4)
    preamble = struct.pack("<4I", 4, len(padded) + 8, len(padded) + 4, len(index))
    write(path).write_bytes(preamble + padded + data)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, but for links to the downloads of the real one."""
    install("0.1.2rc1", stock_node=True)
    real, own = cache_folder(), tmp_path / "cache"
    own.mkdir()
    for wheel in (RELEASES["0.1.2rc1"].wheel, STOCK_NODE):
        (own / entry_name(wheel)).symlink_to(real / entry_name(wheel))
    monkeypatch.setenv("DSHLAB_CACHE", str(own))
    return own


def test_each_way_of_naming_an_install_leads_to_its_package(tmp_path):
    package = package_in(tmp_path / "prefix/lib")
    commands = [write(tmp_path / "prefix/lib/dsh.cmd")]
    if os.name == "posix":
        commands.append(tmp_path / "prefix/dsh")
        commands[-1].symlink_to(package / "lib/bin.js")
    for path in (*commands, package, package.parents[1], package.parents[2], tmp_path / "prefix"):
        assert locate_install(path) == package
    in_app = package_in(tmp_path / "A.app/Contents/Resources/app")
    program = write(tmp_path / "A.app/Contents/MacOS/A")
    assert locate_install(tmp_path / "A.app") == locate_install(program) == in_app
    for path in (tmp_path / "missing", write(tmp_path / "x/A.AppImage"), tmp_path / "x"):
        with pytest.raises(HarnessUnavailable, match="no "):
            locate_install(path)
    with pytest.raises(LabError, match="not both"):
        Setup(release="0.1.2rc1", dsh=package)


@pytest.mark.parametrize(
    ("version", "log_format", "is_older"),
    [
        *((version, 4, True) for version in ("0.2.0", "0.2.1-alpha.9", "0.2.1-rc.1")),
        *((version, 4, False) for version in ("0.2.1-rc.2", "0.2.1-rc.10", "0.2.1", "0.10.0")),
        ("my-fork", 4, False),
        ("my-fork", 3, True),
    ],
)
def test_versions_are_ordered_in_either_spelling(version, log_format, is_older):
    assert Build(version, log_format).is_older_than(RELEASES["0.2.1rc2"]) is is_older


def test_a_desktop_apps_archive_is_unpacked_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path / "cache"))
    app, inner = tmp_path / "app", f"dsh/{DSH_PACKAGE}"
    files = {
        f"{inner}/package.json": MANIFEST,
        f"{inner}/lib/bin.js": "js",
        f"{inner}/a.node": None,
    }
    asar(app / "resources/app.asar", files)
    write(app / f"resources/app.asar.unpacked/{inner}/a.node", "native")
    named = (app, write(app / "DeepSeek Harness.exe"), write(app / "resources/runtime/cli/bin/dsh"))
    (package,) = {locate_install(path) for path in named}
    assert package.is_relative_to(tmp_path / "cache")
    assert [(package / name).read_text() for name in ("lib/bin.js", "a.node")] == ["js", "native"]
    asar(app / "resources/app.asar", {**files, "dsh/node_modules/../out": "x"})
    with pytest.raises(HarnessUnavailable, match="cannot be read"):
        locate_install(app)


@pytest.mark.harness
def test_an_unpinned_tree_is_found_tested_and_only_read(tmp_path, own_cache, monkeypatch):
    tree = Path(install("0.1.2rc1", stock_node=True)[1]).parents[4]
    assert max(len(str(path.relative_to(own_cache))) for path in tree.rglob("*")) < 200
    tree = tree.rename(tmp_path / "npm")
    manifest = tree / DSH_PACKAGE / "package.json"
    write(manifest, manifest.read_text().replace('"version": "0.1.2-rc.1"', '"version": "9.9.9"'))
    (tmp_path / "dsh").symlink_to(tree / DSH_PACKAGE / "lib/bin.js")
    (tmp_path / "dsh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    profile = make_profile(tmp_path / "home")
    planted_at_ns = write(tmp_path / "now").stat().st_mtime_ns

    chosen = choose_build(Setup(profile=profile), 0)
    assert (chosen.release, chosen.dsh) == (None, tree / DSH_PACKAGE)
    assert build_of(chosen).label == "your DSH 9.9.9"
    assert build_of(Setup(profile=profile), 4).label == "release 0.2.1rc2"
    assert build_of(Setup(profile=profile, release="0.1.5rc1")).is_pinned
    assert all(path.lstat().st_mtime_ns <= planted_at_ns for path in tree.rglob("*"))

    # A build whose listeners have another name would clear every plugin.
    loop = tree / "node_modules/@deepseek-ai/dsh-agent-loop/lib/index.js"
    write(loop, loop.read_text().replace('"agent/pre-step"', '"agent/renamed"'))
    monkeypatch.setattr(choosing, "_PLANTED_MS", 0)  # As on a machine too busy to be quicker.
    choosing._self_test_fault.cache_clear()
    with pytest.raises(HarnessUnavailable, match="planted in agent/pre-step, did not show"):
        Harness(Setup(dsh=tree))
    with pytest.warns(LabWarning, match=r"9\.9\.9.*Another build"):
        assert build_of(Setup(profile=profile), 0).is_pinned

    write(loop, loop.read_text().replace("whenIdle", "whenRested"))
    choosing._self_test_fault.cache_clear()
    with pytest.raises(HarnessUnavailable, match=r"9\.9\.9\. It has no agent\.whenIdle\. To"):
        Harness(Setup(dsh=tree))

    # The same files as a damaged cache: the plugin must not get the blame.
    shutil.rmtree(tree / "node_modules/@deepseek-ai/cordis")
    tree.rename(own_cache / "js-0.1.2rc1")
    setup = Setup(release="0.1.2rc1", stock_node=True, plugins=[plant(tmp_path, "innocent", "")])
    with Harness(setup) as dsh, pytest.raises(HarnessUnavailable, match=r"Delete .*js-0\.1\.2rc1"):
        dsh.start()


@pytest.mark.harness
def test_an_executable_says_what_it_is(tmp_path):
    executable = Path(install("0.1.5rc1")[0])
    assert builds.installed_build(executable.parents[2]) == Build("0.1.5-rc.1", 3, executable)
    other = write(tmp_path / "other", "#!/bin/sh\n")
    other.chmod(0o755)
    with pytest.raises(HarnessUnavailable, match="not a DSH"):
        Harness(Setup(dsh=other))


@pytest.mark.harness
def test_a_link_that_the_system_refuses_is_no_damage_to_the_cache(monkeypatch):
    def refuse(*_):
        raise HarnessExited("The harness exited: ENOTSUP: operation not supported, symlink 'a'")

    monkeypatch.setattr(HarnessProcess, "request", refuse)
    with Harness() as dsh, pytest.raises(HarnessUnavailable, match=r"^DSH does not start.*ENOTSUP"):
        dsh.start()


def test_an_executable_that_was_cut_short_names_the_folder_to_delete(tmp_path, monkeypatch):
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path))
    entry = tmp_path / entry_name(RELEASES["0.1.2rc1"].wheel)
    write(entry / "x.dist-info/RECORD", "x/runtime/deepseek-harness-x,sha256=,267455680\n")
    write(entry / "x/runtime/deepseek-harness-x", "half")
    with pytest.raises(HarnessUnavailable, match=re.escape(f"cut short. Delete {entry}")):
        install("0.1.2rc1")


def test_offline_the_connection_error_is_shown(tmp_path, monkeypatch):
    for name in [
        name for name in os.environ if name.upper().startswith("PIP_") or "PROXY" in name.upper()
    ]:
        monkeypatch.delenv(name)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        settings = {"PIP_INDEX_URL": index, "PIP_RETRIES": "1", "PIP_CONFIG_FILE": os.devnull}
        for name, value in {**settings, "DSHLAB_CACHE": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(HarnessUnavailable, match=r"cannot get it.*--dsh.*(refused|connect)"):
            unpacked(Wheel("toy", "1.0", ("0" * 64,)))
        deaf.listen()
        with pytest.raises(HarnessUnavailable, match=r"download took over 0\.1 s"):
            unpacked(Wheel("toy", "1.0", ("0" * 64,)), timeout_s=0.1)
