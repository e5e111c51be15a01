"""The newest release as a later one might be: a copy of its tree, with some of its code changed.

A name is changed wherever DSH uses it. So DSH still works, and only the lab misses the name.
"""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from dshlab.harness.builds.build import pinned_build
from dshlab.harness.builds.releases import NEWEST

Change = tuple[str, str, str]  # The packages, as a glob; a pattern; and what replaces it.


def renamed(pattern: str, packages: str = "*") -> list[Change]:
    return [(packages, pattern, r"\g<0>Renamed")]


def root_at(key: str) -> list[Change]:
    place = f"[Symbol.for(`{key}`)]"
    return [("*", r"(?<=[cC]tx)\.root\b", place), ("cordis", r"\.root(?= = self)", place)]


_THROUGH_RESOLVE = """
dispatch(...given) { return this._bound(...given) }
_bound(...given) {
  const [scope, callbacks] = this._resolve(...given)
  return callbacks.map((callback) => callback.bind(scope))
}
_resolve("""
_ONE_BY_ONE = r"\g<0> if (Array.isArray(type)) return type.map((event) => this.append(...event));"
_OWN_PARSER = r"""import { parse as parseYaml } from "yaml";
const customTags = [{ tag: "tag:yaml.org,2002:js", resolve: (code) => ({ __jsExpr: code }) }];
export const parseEntryYaml = (text) => parseYaml(text, { customTags });
\g<0>"""
# What upstream has changed since, by its guides and its source.
KNOWN: list[Change] = [
    *root_at("cordis.root"),
    ("cordis", r"this\.dispatch\(", "this._bound("),
    ("cordis", r"\tdispatch\(", _THROUGH_RESOLVE),
    ("cordis", r"return (.*hook\.callback)\.bind\(thisArg\)\)", r"return [thisArg, \1), name]"),
    ("dsh-session", r"\tappend\(type, .*\{", _ONE_BY_ONE),
    ("cordis-plugin-include", r'"js-yaml"(?=:)', '"yaml"'),
    ("cordis-plugin-include", r"export \{ Include,", _OWN_PARSER),
]


def changed_dsh(folder: Path, changes: Sequence[Change]) -> Path:
    """The folder of its `dsh` package."""
    source = pinned_build(NEWEST).code_folder(stock_node=True) / "node_modules"
    is_near = source.stat().st_dev == folder.stat().st_dev
    tree = folder / "node_modules"
    shutil.copytree(source, tree, copy_function=os.link if is_near else shutil.copy)
    for packages, pattern, replacement in changes:
        total, compiled = 0, re.compile(pattern)
        places = (f"@deepseek-ai/{packages}/{files}" for files in ("lib/*.js", "package.json"))
        for file in (file for place in places for file in tree.glob(place)):
            if file.name.startswith(("client", "typert")):  # The browser's code, and descriptions.
                continue
            text, count = compiled.subn(replacement, file.read_text(encoding="utf-8"))
            if count:
                file.unlink()  # It may be a link to the cache's own.
                file.write_text(text, encoding="utf-8")
            total += count
        if not total:
            raise LookupError(f"DSH has no {pattern}")
    return tree / "@deepseek-ai/dsh"
