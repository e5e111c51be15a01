"""What a bundle says of itself: bundle.json, and README.md for whoever receives it."""

from collections.abc import Sequence

import msgspec

from dshlab.sharing.findings import SharedBlame
from dshlab.sharing.plugins import SharedPlugin
from dshlab.text import duration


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


def reproducing_command(log: str, release: str | None, plugins: Sequence[SharedPlugin]) -> str:
    """To run where the bundle is unpacked. Bare names need no quotes in any shell."""
    words = ["dshlab", "blame", log, *(["--release", release] if release else ["--dsh", "DSH"])]
    for plugin in plugins:
        words += ["--plugin", plugin.name if plugin.is_file else f"node_modules/{plugin.name}"]
    return " ".join(words)


def readme(manifest: Manifest) -> str:
    assumed = " (assumed from the log's format)" if manifest.release_is_assumed else ""
    plugins = [f"- `{p.name}` {p.version or '(version unknown)'}" for p in manifest.plugins]
    return "\n".join(
        [
            "# A DSH session without its text",
            "",
            f"`{manifest.log}` is a twin of a DeepSeek Harness session, made by `dshlab share`.",
            "It has the same events, sizes and times. Its text, ids and paths are replaced.",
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
            *(["`DSH` stands for your install of that release.\n"] * ("--dsh" in manifest.command)),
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
