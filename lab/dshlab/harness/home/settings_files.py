"""The copy of a file that holds settings, and the sentences on what was changed or left out."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from dshlab.harness.home.config_files import read_config
from dshlab.harness.home.mirror import Copy, Item, TextFile
from dshlab.harness.home.scrubbing import Scrubber
from dshlab.log.errors import LabError
from dshlab.text import first_few, printable

_SETTINGS = re.compile(
    r"\.(json[5c]?|ya?ml|toml|ini|conf|cfg)"
    r"(~|([._ -].*)?[._ -](bak|backup|orig|old|tmp|\d+)(?![a-z]).*)?$",
    re.IGNORECASE,
)
_OF_OTHERS = re.compile(r"/(node_modules|session_projcache)/")  # Packages, and copies of sessions.
_LARGEST_BYTES = 2**20  # A larger file is data, and is copied as it is.
_MOST_NAMED = 10


def settings_kind(name: str, file: str) -> str | None:
    """The suffix, such as `json`, of a file that is searched for secrets. `name` is its copy's."""
    found = _SETTINGS.search(Path(name).name) or _SETTINGS.search(Path(file).name)
    with suppress(OSError):
        if found and not _OF_OTHERS.search(name) and Path(file).stat().st_size <= _LARGEST_BYTES:
            return found[1].lower().replace("yml", "yaml")
    return None


def is_backup(name: str) -> bool:
    found = _SETTINGS.search(Path(name).name)
    return bool(found and found[2]) and not _OF_OTHERS.search(name)


def scrubbed_file(item: Copy, kind: str, scrubber: Scrubber) -> Item:
    """A file with nothing to change is copied byte for byte. Raises `OSError`."""
    file = Path(item.source)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    with suppress(ValueError, RecursionError, LabError):
        if kind.startswith(("yaml", "json")):
            stored = read_config(file) if kind == "yaml" else _json_value(text)
            if (clean := scrubber.scrubbed(stored)) != stored:
                return TextFile(json.dumps(clean))  # It is YAML and JSON5 too.
            if not re.search(r"#|/[/*]", re.sub(r'"(\\.|[^"\\\n])*"', "", text)):
                return item  # No comment, in which an old secret could stand.
    is_same = "\0" in text or (clean := scrubber.scrubbed_text(text)) == text
    return item if is_same else TextFile(clean)


def _json_value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        import pyjson5

    try:
        return pyjson5.decode(text)
    except pyjson5.Json5Exception:
        raise ValueError from None


def notes_on_secrets(
    files_left_out: Collection[str], replaced: Mapping[str, Collection[str]]
) -> Iterator[str]:
    """`replaced` has the names of the settings, by file."""
    if files_left_out:
        yield f"Not copied, as they may hold secrets: {_listed(files_left_out)}."
    if changed := [f"{file} ({_listed(names)})" for file, names in replaced.items() if names]:
        yield f"Secrets were replaced by dummies in: {_listed(changed)}."


def _listed(names: Collection[str]) -> str:
    return first_few(sorted(printable(name.removeprefix("dsh/")) for name in names), _MOST_NAMED)
