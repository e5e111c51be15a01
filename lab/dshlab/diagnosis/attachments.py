"""The files of a log's images, which lie in its home."""

import re
from pathlib import Path
from typing import Any

from dshlab.diagnosis.reading import CheckingReader
from dshlab.log.formats import PROVIDERS, VISION_MODELS
from dshlab.log.homes import PROJECT_KEY, home_holding

_KEY = b'"attachmentId"'
_ATTACHMENT_ID = re.compile(_KEY + rb': ?"(sha256:[0-9a-f]{64})"')


class AttachmentReader(CheckingReader):
    """Also notes the attachments that rows mention, if there is a home to look for them in."""

    def __init__(self, log: Path | str, home: Path | None) -> None:
        super().__init__(log)
        self.attachment_ids: set[str] = set()
        self.home = home or _home_around(self.path)

    def decode_block(self, block: bytes) -> tuple[list[Any], str | None]:
        if self.home and _KEY in block:
            self.attachment_ids.update(map(bytes.decode, _ATTACHMENT_ID.findall(block)))
        return super().decode_block(block)

    def ids_without_image(self) -> set[str]:
        home = self.home
        return {each for each in self.attachment_ids if home and _is_gone(image_file(home, each))}


def image_file(home: Path, attachment_id: str) -> Path:
    digest = attachment_id.removeprefix("sha256:")
    return home / "attachments" / "v1" / "objects" / digest[:2] / digest


def vision_model(log_format: int) -> str:
    """A stock model that takes images, in the release that writes this format."""
    return VISION_MODELS[max(first for first in VISION_MODELS if first <= log_format)][-1]


def is_known_to_take_images(provider: object, model: object) -> bool:
    return provider in PROVIDERS and any(model in names for names in VISION_MODELS.values())


def _home_around(log: Path) -> Path | None:
    """None for a log in an archive, or under some other folder that is called `sessions`."""
    home = home_holding(log)
    is_placed = home and PROJECT_KEY.fullmatch(log.absolute().parent.parent.name) and log.is_file()
    return home if is_placed else None


def _is_gone(file: Path) -> bool:
    try:
        file.stat()
    except OSError as error:  # One that we may not look at could be there.
        return isinstance(error, FileNotFoundError)
    return False
