"""The edit by which the user can disable what a rerun disabled."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace as amend

from dshlab.harness.home import patch_edits
from dshlab.log.errors import LabError
from dshlab.recorder.sources import UNNAMED_ROW
from dshlab.recorder.trace import PluginInfo
from dshlab.studies.blame.records import Switch


def switch_for(profile: Path, plugin: PluginInfo, stranded: Sequence[PluginInfo]) -> Switch | None:
    """None if the plugin's row cannot be found in the user's files."""
    unnamed = UNNAMED_ROW.search(plugin.key)
    if re.fullmatch("[0-9a-f]{8}", plugin.row):  # DSH draws one at each start for a row with none.
        plugin = amend(plugin, row="")
    is_patchable = plugin.row and plugin.key == f"include:{plugin.row}"
    rows = [{"id": one.row, "disabled": True} for one in (plugin, *stranded) if one.row]
    edit: patch_edits.PatchEdit | None
    try:
        if is_patchable:
            files = {patch_edits.file_for_row(profile, str(row["id"])) for row in rows}
            edit = patch_edits.append_edit(min(files, key=lambda file: len(file.parts)), rows)
        elif unnamed:
            edit = patch_edits.disabling_edit(profile, unnamed[2], int(unnamed[1]), None)
        else:
            module_end = PurePosixPath(plugin.module).name
            edit = patch_edits.disabling_edit(profile, module_end, 1, plugin.row or None)
    except LabError:
        return None
    if edit is None:
        return None
    return Switch(
        file=edit.file.relative_to(profile.parents[1]).as_posix(),
        action=edit.action,
        line=edit.line,
        column=edit.column,
        text=edit.text,
        instruction=edit.instruction("{file}"),
        patch=patch_edits.rows_text(rows) if is_patchable else None,
    )
