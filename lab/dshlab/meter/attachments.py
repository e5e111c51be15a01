"""Images and files, priced as the stock DeepSeek adapter sends them.

The model gets a sentence that names each one and its saved copy, and a vision model gets the
pixels too. The sentence holds a path, so the price depends on where the DSH home is.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dshlab.log.events import Block
from dshlab.log.formats import PROVIDERS, VISION_MODELS, Format
from dshlab.log.homes import home_holding
from dshlab.meter.image_grid import Size, as_sent
from dshlab.meter.pricing import FEE, content_tokens, json_length, utf16_length

# The images and files of each surface node that has any. It is replaced, never changed.
Attached = Mapping[int, Sequence[Block]]

# The fixed characters of the adapter's sentences.
_TEXT_ONLY_CHARS, _SENT_CHARS, _OFFLOADED_CHARS, _IMAGE_COPY_CHARS = 80, 28, 46, 173
_FILE_CHARS = 327
# Before v4 the adapter leaves out the oldest images, in batches, when a request passes a limit.
_MAX_IMAGES, _IMAGES_A_BATCH = 600, 20
_MAX_BYTES, _BYTES_A_BATCH, _MAX_BYTES_AN_IMAGE = 128 * 2**20, 64 * 2**20, 2**20


def home_of(log: Path) -> Path:
    """The DSH home that holds a log, or the usual one for a log that was copied elsewhere."""
    return home_holding(log) or Path.home() / ".dsh"


def without_nodes(attached: Attached, seqs: Iterable[int]) -> Attached:
    gone = attached.keys() & seqs if attached else ()
    return {seq: each for seq, each in attached.items() if seq not in gone} if gone else attached


def with_offloaded(attached: Attached, targets: Iterable[dict[str, Any]]) -> Attached:
    """Apply the `targets` of an `image/offload` event."""
    changed = dict(attached)
    for target in targets:
        if blocks := list(changed.get(target["seq"], ())):
            images = [at for at, block in enumerate(blocks) if block["type"] == "image"]
            for index, at in enumerate(images):
                if index in target["imageIndexes"]:
                    blocks[at] = {**blocks[at], "offloaded": True}
            changed[target["seq"]] = blocks
    return changed


def extra_tokens(
    attached: Attached, route: Mapping[str, Any], log_format: Format, home: Path
) -> dict[int, int]:
    """What to add to each node's estimate. `route` is the `config` of the request header."""
    version, store = log_format.version, home / "attachments" / "v1"
    is_stock = route.get("provider") in PROVIDERS
    sees = route.get("model") in VISION_MODELS[max(v for v in VISION_MODELS if v <= version)]
    blocks = [(seq, block) for seq, each in attached.items() for block in each]
    images = [block for _, block in blocks if block["type"] == "image"]
    to_leave_out = _images_over_limit(images) if is_stock and sees and version < 4 else 0
    extra = dict.fromkeys(attached, 0)
    for seq, block in blocks:
        if block["type"] == "file" and version >= 3:
            tokens = _sentence_tokens(_file_chars(block["attachment"], store))
        elif block["type"] == "file" or not is_stock:
            continue
        elif not sees:
            tokens = _sentence_tokens(_TEXT_ONLY_CHARS)
        else:
            offloaded = to_leave_out > 0 or (version >= 4 and block.get("offloaded") is True)
            tokens = _image_tokens(block["attachment"], store, version, offloaded=offloaded)
            to_leave_out -= 1
        extra[seq] += tokens - content_tokens([block], log_format)
    return extra


def _sentence_tokens(chars: int) -> int:
    return (chars + 3) // 4 + FEE


def _digest(attachment: dict[str, Any]) -> str:
    return str(attachment["attachmentId"]).removeprefix("sha256:")


def _file_chars(file: dict[str, Any], store: Path) -> int:
    path = store / "files" / _digest(file)[:2] / _digest(file) / file["name"]
    return (
        _FILE_CHARS + json_length(file["name"]) + len(str(file["bytes"])) + json_length(str(path))
    )


def _image_tokens(image: dict[str, Any], store: Path, version: int, *, offloaded: bool) -> int:
    size = Size(max(1, int(image["width"])), max(1, int(image["height"])))
    path = store / "objects" / _digest(image)[:2] / _digest(image)
    chars = utf16_length(image["attachmentId"]) + _IMAGE_COPY_CHARS + json_length(str(path))
    chars += json_length(image["name"]) + len(" ()") if "name" in image else 0
    chars += _digits(size) + len(image["mediaType"])
    chars += len(".webp" if image["mediaType"] == "image/webp" else ".png")
    if offloaded:
        return _sentence_tokens(chars + _OFFLOADED_CHARS)
    sent, pixel_tokens = as_sent(size, version)
    return pixel_tokens + _sentence_tokens(chars + _SENT_CHARS + _digits(sent))


def _digits(size: Size) -> int:
    return len(f"{size.width}{size.height}")


def _images_over_limit(images: Sequence[Block]) -> int:
    sizes = [min(image["attachment"]["bytes"], _MAX_BYTES_AN_IMAGE) for image in images]
    count = -((_MAX_IMAGES - len(sizes)) // _IMAGES_A_BATCH) * _IMAGES_A_BATCH
    to_free = -((_MAX_BYTES - sum(sizes)) // _BYTES_A_BATCH) * _BYTES_A_BATCH
    freed = left_out = 0
    while left_out < len(sizes) and (left_out < count or (to_free > 0 and freed <= to_free)):
        freed += sizes[left_out]
        left_out += 1
    return left_out
