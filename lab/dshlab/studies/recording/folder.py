"""The folder of a recording. It has its own copy of the recorder, and so outlasts dshlab."""

import json
import secrets
import shutil
import time
from pathlib import Path

from dshlab import recorder
from dshlab.log.errors import LabError
from dshlab.recorder.sources import RECORDER_COPY
from dshlab.records.folder import refuse_to_overwrite, results_folder

JOURNAL = "journal"
ROW_DAYS = 7
ROW_PREFIX = "dshlab-record-"
_SETTINGS, _PATCH = "recording.json", "patch.json"
_SIGNATURE = b'"dshlab_recording"'
# DSH evaluates this before it applies any row. The row stays disabled, so there is no module that
# could fail to load.
_ATTACH = (
    "(file => {{ try {{ process.getBuiltinModule('module').createRequire(file)(file).attach(ctx) }}"
    " catch {{}} return true }})({file})"
)


def is_recording(path: Path) -> bool:
    """By its copy of the recorder, or by its settings, however an editor has saved them."""
    is_signed = (path / _SETTINGS).is_file() and _SIGNATURE in (path / _SETTINGS).read_bytes()
    return is_signed or (path / RECORDER_COPY / "live.mjs").is_file()


def new_recording(out: Path | str | None, *, days: float | None) -> Path:
    """With `days`, the recorder stops by itself after that long."""
    with results_folder(out, "record") as chosen:
        folder = chosen.resolve()
        for name in () if is_recording(folder) else (_SETTINGS, _PATCH, JOURNAL, RECORDER_COPY):
            if (folder / name).exists():
                raise refuse_to_overwrite(folder / name)
        if days is None and any(folder.glob(f"{JOURNAL}/*.jsonl")):
            raise LabError(f"{folder} holds an earlier recording. Choose another folder.")
        until_ms = days and round(1000 * (time.time() + days * 86_400))
        (folder / _SETTINGS).write_text(json.dumps({"dshlab_recording": 1, "until_ms": until_ms}))
        source = Path(recorder.__file__).with_name("plugins")
        shutil.copytree(source, folder / RECORDER_COPY, dirs_exist_ok=True)
        (folder / _PATCH).write_text(json.dumps(recorder_rows(folder)))
    return folder


def recorder_rows(folder: Path) -> list[dict[str, object]]:
    """The id is new each time, since some releases refuse a repeated one."""
    row_id = ROW_PREFIX + secrets.token_hex(4)
    attach = _ATTACH.format(file=json.dumps(str(folder / RECORDER_COPY / "live.mjs")))
    return [{"insert": [{"id": row_id, "name": "cordis:group", "disabled": {"__jsExpr": attach}}]}]
