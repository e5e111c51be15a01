"""The copy of the user's project, in which plugins and `git` find what they would at home."""

import re
from contextlib import suppress
from pathlib import Path

from dshlab.harness.home.mirror import TextFile
from dshlab.harness.home.settings_files import notes_on_secrets
from dshlab.harness.home.stored import Planned
from dshlab.harness.home.trees import TooLarge, Tree
from dshlab.log.errors import LabError
from dshlab.text import count

WORKSPACE_LIMIT_MIB = 1024

# Hooks are the user's programs. The rest would lead git back to the real repository.
_GIT_LEFT_OUT = re.compile(
    r"/\.git/(.*/)?(hooks|worktrees|alternates|[^/]*\.lock|config\.worktree)$"
)
_GIT_CONFIG = re.compile(r"/\.git/(modules/.*/)?config$")
_GIT_SETTING = re.compile(
    r"^\s*((?:repositoryformatversion|filemode|ignorecase|autocrlf|objectformat|refstorage)\s*=.*)$",
    re.IGNORECASE | re.MULTILINE,
)
_REBUILDABLE = re.compile(r"/(node_modules|\.venv|venv|target|\.next|__pycache__)$")


def plan_workspace(project: Path) -> Planned:
    notes = []
    try:
        tree = _tree(project, _GIT_LEFT_OUT)
    except TooLarge:
        try:
            tree = _tree(project, _GIT_LEFT_OUT, _REBUILDABLE)
        except TooLarge:
            raise LabError(
                f"{project} is larger than {WORKSPACE_LIMIT_MIB:,} MiB, even without folders such "
                "as node_modules. Give --workspace a part of it, or a fresh clone."
            ) from None
        notes.append("The copy of the project lacks folders such as node_modules, for their size.")
    files = tree.items
    for name in list(files):
        if _GIT_CONFIG.search(name):
            files[name] = TextFile(_git_config(project / name.removeprefix("workspace/")))
        elif name.endswith("/.git"):  # A file, which names the real repository.
            del files[name]
            notes.append("A git worktree or submodule was copied without its repository.")
    if tree.links_left_out:
        notes.append(f"The copy of the project lacks {count(tree.links_left_out, 'outward link')}.")
    notes += notes_on_secrets(tree.secrets, {})
    return Planned(files, tuple(dict.fromkeys(notes)), unreadable=tuple(tree.unreadable))


def _tree(project: Path, *left_out: re.Pattern[str]) -> Tree:
    def leaves_out(name: str) -> bool:
        return any(pattern.search(name) for pattern in left_out)

    limit_bytes = WORKSPACE_LIMIT_MIB * 2**20
    return Tree(
        project, "workspace", limit_bytes, leaves_out, follows_links=False, is_scrubbed=False
    ).planned()


def _git_config(file: Path) -> str:
    """Only the repository's format, with no remote, credential or command.

    git would read every copied file again, as it does not at home, if it compared inodes.
    """
    kept: list[str] = []
    with suppress(OSError):
        kept = _GIT_SETTING.findall(file.read_text(encoding="utf-8", errors="replace"))
    extensions = [line for line in kept if line.lower().startswith(("objectformat", "refstorage"))]
    core = [line for line in kept if line not in extensions]
    lines = [
        "[core]",
        *core,
        "checkStat = minimal",
        "trustctime = false",
        "[extensions]",
        *extensions,
    ]
    return "\n".join([*lines, "[user]", "name = dshlab", "email = dshlab@localhost", ""])
