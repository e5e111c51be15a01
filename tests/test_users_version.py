"""The user's build decides which Node runs, and whether our newest release is an upgrade."""

import json
from types import SimpleNamespace

import pytest

from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness import Build, HarnessUnavailable, Setup
from dshlab.harness.builds import build as builds
from dshlab.harness.builds import node
from dshlab.harness.builds.finding import DSH_PACKAGE
from dshlab.studies.blame.measuring.remedies import is_behind_newest
from repair_sessions import Session

LATEST = "^24.22.3 || >=26.13.1"


def package_at(folder, **manifest):
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/bin.js").touch()
    manifest = {"name": "@deepseek-ai/dsh", "bin": {"dsh": "lib/bin.js"}, **manifest}
    (folder / "package.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize(
    ("npm_range", "inside", "outside"),
    [
        (LATEST, "24.22.3 24.30.0 26.13.1 27.0.0", "24.19.0 25.1.0 26.13.0"),
        (">= 22.19 <25", "22.19.0 24.9.9", "22.18.9 25.0.0"),
        ("~24.1.2 || 26.x", "24.1.9 26.5.0", "24.2.0 24.1.1 27.0.0"),
        ("22 - 24", "22.0.0 24.9.0", "21.9.0 25.0.0"),
        (">24 || =20.1.0", "25.0.0 20.1.0", "24.9.0 20.1.1"),
        ("*", "20.0.0", ""),
        ("lts", "20.0.0", ""),
    ],
)
def test_a_range_means_what_it_does_to_npm(npm_range, inside, outside):
    versions = [*inside.split(), *outside.split()]
    assert [version for version in versions if node.fits(version, npm_range)] == inside.split()


@pytest.mark.parametrize(
    ("wanted", "users", "chosen"),
    [
        (LATEST, "24.22.3", "theirs"),
        ("^24", "26.0.0", "ours"),
        ("^20", "20.1.0", "theirs"),
        (None, "22.19.0", "theirs"),
        (None, "23.1.0", "ours"),
        (None, None, "ours"),
    ],
)
def test_the_build_chooses_its_node(tmp_path, monkeypatch, wanted, users, chosen):
    monkeypatch.setattr(node, "_users_node", lambda: (users, "theirs"))
    monkeypatch.setattr(builds, "_stock_node", lambda: "ours")
    package = package_at(tmp_path, engines={"node": wanted})
    assert Build("1", 4, package, False).command(stock_node=True)[0] == chosen


def test_a_checkout_for_which_no_node_fits_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "_users_node", lambda: ("22.19.0", "theirs"))
    package_at(tmp_path, name="@deepseek-ai/dsh-root", engines={"node": ">=99"})
    with pytest.raises(HarnessUnavailable, match=r"needs Node >=99\. Your `node` is 22\.19\.0"):
        builds.installed_build(package_at(tmp_path / "apps/cli"))


@pytest.mark.parametrize(
    ("own", "is_behind"), [("0.1.5-rc.2", True), ("0.2.1-rc.2", False), ("0.2.3-alpha.2", False)]
)
def test_a_release_that_stands_in_does_not_hide_the_users_version(tmp_path, own, is_behind):
    package_at(tmp_path / "profiles" / DSH_PACKAGE, version=own)
    setup = Setup(release="0.1.5rc1", profile=tmp_path / "profiles/web")
    copy = SimpleNamespace(setup=setup, build=Build("0.1.5rc1", 3))
    assert is_behind_newest(Diagnosis(Session(3).write(tmp_path / "log.zstd")), copy) is is_behind


@pytest.mark.parametrize(
    ("version", "header", "is_behind"),
    [("0.2.0", {}, True), ("0.2.0", {"origin": "side"}, False), ("0.2.2-rc.1", {}, False)],
)
def test_the_build_or_the_log_may_show_a_newer_dsh(tmp_path, version, header, is_behind):
    copy = SimpleNamespace(setup=Setup(dsh=tmp_path), build=Build(version, 4, tmp_path))
    diagnosis = Diagnosis(Session(4, **header).write(tmp_path / "log.zstd"))
    assert is_behind_newest(diagnosis, copy) is is_behind
