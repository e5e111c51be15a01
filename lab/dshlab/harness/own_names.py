"""The harness's words, without the names that the lab made up for its folders and rows."""

import re
from pathlib import Path

# Each folder of a sandbox, by the variable through which the harness knows it.
_VARIABLES = {"dsh": "$DSH_HOME", "user": "$HOME", "workspace": "$PWD", "tmp": "$TMPDIR"}
IN_THE_COPY = re.compile("|".join(map(re.escape, _VARIABLES.values())))
# `home/packages.py` numbers the plugins of a setup, and `disabling.mjs` the rows that have no id.
_ROW_NUMBER = re.compile(r"(?<![\w/\\-])dshlab-(?:unnamed-)?\d+-")


def row_name(row_id: str) -> str:
    return _ROW_NUMBER.sub("", row_id)


def without_own_names(text: str, root: Path) -> str:
    """`root` is the sandbox's folder. The text may spell it as a path, a URL or a project's key."""
    name = re.escape(root.name)
    text = re.sub(rf"(?<=[\\/])--[^\\/]*{name}-workspace--", "--project--", text)
    parent = rf"{re.escape(str(root.parent))}[\\/]|(?<![^\s'\"(])[^\s'\"(]*"
    folder = rf"(?:{parent}){name}(?:[\\/]+({'|'.join(_VARIABLES)})\b)?"
    return row_name(re.sub(folder, lambda found: _VARIABLES[found[1] or "tmp"], text))
