"""The sizes that a calibration emitted, in a small file that needs no analysis to read."""

from pathlib import Path

import msgspec

from dshlab.log.errors import LabError
from dshlab.log.homes import expanded

FILE_NAME = "guard.json"


class GuardSettings(msgspec.Struct, frozen=True, rename="camel"):
    format: int  # The sizes mean nothing in another log format.
    warn_seq: int
    danger_seq: int


def guard_file_text(settings: GuardSettings | None) -> str:
    """None stands for a calibration that gave no size."""
    return msgspec.json.encode(settings).decode() + "\n"


def load_guard_settings(directory: Path | str) -> GuardSettings:
    path = expanded(directory) / FILE_NAME
    if not path.is_file():
        raise LabError(f"{path} does not exist. Give a folder written by `dshlab calibrate`.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings: GuardSettings | None = msgspec.json.decode(text, type=GuardSettings | None)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise LabError(f"{path} is not as `dshlab calibrate` wrote it: {error}") from None
    if settings is None:
        raise LabError(f"The calibration in {directory} gave no threshold; its report says why.")
    return settings
