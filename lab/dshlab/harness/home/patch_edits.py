"""Edits to a user's patch files that leave them valid, for the user to make. Nothing is written."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

from dshlab.harness.home.config_files import text_of
from dshlab.harness.profiles import bundle_patches, bundles_of, own_patches
from dshlab.log.errors import LabError


@dataclass(frozen=True, slots=True)
class PatchEdit:
    """`replace` swaps the `[]` on a line for `text`. `insert` puts it before a line and column."""

    file: Path
    action: Literal["create", "append", "replace", "insert"]
    text: str
    line: int = 0  # Both count from 1.
    column: int = 0

    def instruction(self, file_name: str) -> str:
        """A sentence that ends where `text` is to be shown."""
        match self.action:
            case "create":
                return f"Create the file {file_name} with these lines:"
            case "append":
                return f"Add these lines at the end of {file_name}, starting on a new line:"
            case "replace":
                return f"In {file_name}, replace the `[]` on line {self.line} with these lines:"
        if self.text.endswith("\n"):
            return f"In {file_name}, add this below line {self.line - 1}, with its spaces:"
        return f"In {file_name}, insert this on line {self.line}, before column {self.column}:"


def file_for_row(profile: Path, row_id: str) -> Path:
    """The patch that has the last word on a row. The home's is applied after the profile's."""
    own, *of_home = own_patches(profile)
    for file in of_home:
        if any(_field(row, "id") == row_id for row in _mappings(_composed(file))):
            return file
    return own


def rows_text(rows: Sequence[Mapping[str, object]]) -> str:
    return yaml.safe_dump(list(map(dict, rows)), sort_keys=False, allow_unicode=True, width=1000)


def append_edit(file: Path, rows: Sequence[Mapping[str, object]]) -> PatchEdit:
    """Add rows after all that the file has, in the style that it is written in."""
    if not file.exists():
        return PatchEdit(file, "create", rows_text(rows))
    listed = _composed(file)
    if not isinstance(listed, yaml.SequenceNode):
        return PatchEdit(file, "append", rows_text(rows))
    start, end = listed.start_mark, listed.end_mark
    if not listed.flow_style:
        return PatchEdit(file, "append", textwrap.indent(rows_text(rows), " " * start.column))
    if not listed.value and (start.column, end.line) == (0, start.line):
        return PatchEdit(file, "replace", rows_text(rows), start.line + 1, 1)
    items = json.dumps(rows, ensure_ascii=False)[1:-1]
    if not listed.value:
        return PatchEdit(file, "insert", items, start.line + 1, start.column + 2)
    last = listed.value[-1].end_mark
    return PatchEdit(file, "insert", f", {items}", last.line + 1, last.column + 1)


def disabling_edit(
    profile: Path, module_end: str, nth: int, row_id: str | None
) -> PatchEdit | None:
    """Disable a row where it is written, for one that no patch can reach.

    That is a row of a preset, or the `nth` without an id whose module's last part is `module_end`.
    """
    files = [] if row_id else [*_bundle_patches(profile), *own_patches(profile)]
    files += sorted(profile.parents[1].glob(".agent-presets/*/*.yml"))
    found = [
        (file, row)
        for file in files
        for row in _mappings(_composed(file))
        if _field(row, "id") == row_id
        and re.split(r"[\\/:]", _field(row, "name") or "")[-1] == module_end
    ]
    if len(found) < nth or _field(found[nth - 1][1], "disabled") is not None:
        return None
    file, row = found[nth - 1]
    first = row.value[0][0].start_mark
    if row.flow_style:
        return PatchEdit(file, "insert", '"disabled": true, ', first.line + 1, first.column + 1)
    name = next(value for key, value in row.value if key.value == "name")
    text = " " * first.column + "disabled: true\n"
    return PatchEdit(file, "insert", text, name.end_mark.line + 2, 1)


def _bundle_patches(profile: Path) -> Iterator[Path]:
    for bundle in bundles_of(profile):
        if ((package := profile / "node_modules" / bundle) / "package.json").is_file():
            yield from bundle_patches(package) or ()


def _composed(file: Path) -> yaml.Node | None:
    try:
        # libyaml refuses some tabs and question marks that DSH accepts. Only positions matter here.
        text = re.sub(r"\?(?=\S)", "_", text_of(file).replace("\t", " "))
        node: yaml.Node | None = yaml.compose(text, yaml.CSafeLoader)
    except FileNotFoundError:
        return None
    except (OSError, yaml.YAMLError):
        raise LabError(f"{file} cannot be read as YAML.") from None
    return node


def _mappings(node: yaml.Node | None) -> Iterator[yaml.MappingNode]:
    """The rows of a patch, with those that it inserts and those of groups."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        if isinstance(item, yaml.MappingNode):
            yield item
            for key, value in item.value:
                if key.value == "insert" or (key.value == "config" and _field(item, "group")):
                    yield from _mappings(value)


def _field(row: yaml.MappingNode, name: str) -> str | None:
    return next((str(value.value) for key, value in row.value if key.value == name), None)
