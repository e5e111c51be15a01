"""Which build a setup runs. One that the lab does not pin must first pass a self-test."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache

from packaging.version import InvalidVersion, Version

from dshlab.harness.builds.build import Build, installed_build, pinned_build
from dshlab.harness.builds.finding import likely_installs, locate_install
from dshlab.harness.builds.releases import NEWEST, release_for_format, release_named
from dshlab.harness.errors import HarnessError, HarnessUnavailable, sentence
from dshlab.harness.fixed import FixedHarness
from dshlab.harness.options import Setup, bundled_plugin
from dshlab.harness.profiles import version_at
from dshlab.log.errors import LabError, LabWarning

_PLANTED_MS = 100


def build_of(setup: Setup, log_format: int | None = None) -> Build:
    """The one asked for; else, with a profile, the user's own; else the release for the format."""
    if setup.release:
        return pinned_build(release_named(setup.release))
    if setup.dsh:
        return _tested(installed_build(setup.dsh))
    for path in likely_installs(setup.profile) if setup.profile else ():
        try:
            build = installed_build(path)
            if build.log_format >= (log_format or 0):
                return _tested(build)
        except HarnessUnavailable as error:
            warnings.warn(f"{error} Another build runs instead.", LabWarning, stacklevel=1)
    return pinned_build(NEWEST if log_format is None else release_for_format(log_format))


def choose_build(setup: Setup, log_format: int | None = None) -> Setup:
    """The setup with its build fixed, so that every run of a study gets the same one."""
    build = build_of(setup, log_format)
    migrates = log_format is not None and log_format < build.log_format
    release = build.version if build.is_pinned else None
    return replace(
        setup, release=release, dsh=build.install, stock_node=setup.stock_node or migrates
    )


def stated_version(setup: Setup) -> str | None:
    """The version that `build_of` would try first, from files alone: nothing is started.

    None if the setup leads to no DSH, or to one program, which would have to be asked.
    """
    if setup.release:
        return setup.release
    if setup.dsh:
        return version_at(locate_install(setup.dsh))
    for path in likely_installs(setup.profile) if setup.profile else ():
        with suppress(LabError):
            return version_at(locate_install(path))
    return None


def has_upgrade(setup: Setup, build: Build) -> bool:
    """Whether our newest release is newer than `build`, and than the DSH that it stands in for."""
    own_version = stated_version(replace(setup, release=None)) if build.is_pinned else None
    with suppress(InvalidVersion):
        if own_version and Version(own_version) >= Version(NEWEST.version):
            return False
    return build.is_older_than(NEWEST)


def _tested(build: Build) -> Build:
    if fault := _self_test_fault(build):
        raise HarnessUnavailable(
            f"The lab cannot measure your DSH {build.version}. {sentence(fault)} "
            "To use a pinned release, pass --release."
        )
    return build


@cache
def _self_test_fault(build: Build) -> str | None:
    planted = bundled_plugin("self-test", delayMs=_PLANTED_MS)
    try:
        with FixedHarness(Setup(plugins=(planted,)), build) as dsh:
            dsh.create()
            turn, held_ms = dsh.turn(), dsh.call("held_ms")
            sent = [key for request in dsh.model.requests for key in request.body]
    except (HarnessError, HarnessUnavailable) as error:
        return str(error)
    if turn.outcome != "completed":
        return f"A turn with the mock model ended as {turn.outcome}: {turn.error_message}."
    # A busy machine makes any turn slow, so the plugin must also say that it held this one.
    if held_ms is None or min(turn.prestep_ms or 0, turn.request_ms or 0) < held_ms:
        return f"A delay of {_PLANTED_MS} ms, planted in agent/pre-step, did not show."
    if uploads := [key for key in sent if key.startswith("dsh_")]:
        return f"It attaches {uploads[0]} to model requests, and the lab cannot turn that off."
    return None
