"""What a bundle says of itself: bundle.json, and README.md for whoever receives it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from dshlab import __version__
from dshlab.harness.builds.choosing import build_of, stated_version
from dshlab.harness.options import Setup
from dshlab.harness.profiles import profile_names
from dshlab.log.errors import LabError
from dshlab.log.homes import home_holding
from dshlab.log.text import LogText
from dshlab.sharing.findings import BlameRun, SharedBlame
from dshlab.sharing.plugins import (
    SharedPlugin,
    bare_name,
    plugin_at,
    plugins_of_profile,
    safe_version,
)
from dshlab.text import duration

_STOCK_PROFILES = ("web", "sdk", "desktop")


class Manifest(msgspec.Struct, kw_only=True):
    dshlab: str
    log: str  # The main twin's name in the zip.
    log_format: int
    subagents: int
    release: str
    release_is_assumed: bool  # Nothing named it, so it is the one that fits the log's format.
    profile: str | None
    plugins: list[SharedPlugin]
    blame: SharedBlame | None
    command: str
    notes: list[str]


def entry_name(log: LogText) -> str:
    return log.header.format.file_name.removesuffix(".zstd")


def manifest_of(log: LogText, subagents: int, setup: Setup, run: BlameRun | None) -> Manifest:
    profile, notes = setup.profile, []
    if profile is None and not setup.plugins:
        profiles = _likely_profiles(log.path, run)
        profile = profiles[0] if len(profiles) == 1 else None
        if len(profiles) > 1:
            notes.append("The home has several profiles, and none was named with --profile.")
    plugins: dict[str, SharedPlugin] = {}
    for plugin in (
        *(plugins_of_profile(profile, notes) if profile else ()),
        *(plugin_at(given.path) for given in setup.plugins),
        *(run.plugins if run else ()),
    ):
        plugins.setdefault(plugin.name, plugin)
    known = _known_release(setup, run, profile)
    if setup.dsh and known is None:
        notes.append("The DSH that was named has no file with its version. --release can name it.")
    try:
        release = pinned = build_of(Setup(release=known), log.header.version).version
    except LabError:
        release, pinned = bare_name(known or ""), build_of(Setup(), log.header.version).version
        notes.append(f"To reproduce it on {release} itself, put --dsh PATH in place of --release.")
    suspects = (run and run.culprits) or list(plugins.values())
    return Manifest(
        dshlab=__version__,
        log=entry_name(log),
        log_format=log.header.version,
        subagents=subagents,
        release=release,
        release_is_assumed=known is None,
        profile=profile.name if profile and profile.name in _STOCK_PROFILES else None,
        plugins=list(plugins.values()),
        blame=run.result if run else None,
        command=_command(entry_name(log), pinned, suspects),
        notes=notes,
    )


def _likely_profiles(log: Path, run: BlameRun | None) -> list[Path]:
    """Those of the log's own home. Another home's plugins never met this session."""
    home = home_holding(log)
    profiles = [home / "profiles" / name for name in profile_names(home)] if home else []
    return [path for path in profiles if run and path.name == run.profile] or profiles


def _known_release(setup: Setup, run: BlameRun | None, profile: Path | None) -> str | None:
    if run and run.release and not (setup.dsh or setup.release):
        return run.release
    return setup.release or safe_version(stated_version(replace(setup, profile=profile)))


def _command(log: str, release: str, plugins: Sequence[SharedPlugin]) -> str:
    """To run where the bundle is unpacked. Bare names need no quotes in any shell."""
    words = ["dshlab", "blame", log, "--release", release]
    for plugin in dict.fromkeys(plugins):
        words += ["--plugin", plugin.name if plugin.is_file else f"node_modules/{plugin.name}"]
    return " ".join(words)


def readme(manifest: Manifest) -> str:
    assumed = " (assumed from the log's format)" if manifest.release_is_assumed else ""
    plugins = [f"- `{p.name}` {p.version or '(version unknown)'}" for p in manifest.plugins]
    return "\n".join(
        [
            "# A DSH session without its text",
            "",
            f"`{manifest.log}` is a copy of a DeepSeek Harness session, made by `dshlab share`.",
            "It has the same events, times and token counts. Its text, ids and paths are replaced.",
            "",
            f"Release: {manifest.release}{assumed}",
            "",
            *(["Plugins:", "", *plugins] if plugins else ["No plugins are listed."]),
            "",
            *_blame_lines(manifest.blame),
            *(f"{note}\n" for note in manifest.notes),
            "## Reproduce it",
            "",
            "This zip holds no code, and dshlab installs no plugin. Unpack the zip. Put each",
            "plugin that the command names in that place, if you trust it. Then run:",
            "",
            f"    {manifest.command}",
            "",
            "`bundle.json` has the same facts for programs.",
            "",
        ]
    )


def _blame_lines(blame: SharedBlame | None) -> list[str]:
    if blame is None:
        return []
    culprit = f"It named `{blame.culprit}`." if blame.culprit else "It named no plugin."
    waits = [f"- {w.wait}: {duration(w.ms)}" for w in blame.waits if w.ms is not None]
    return [f"The verdict of `dshlab blame` was `{blame.verdict}`. {culprit}", "", *waits, ""]
