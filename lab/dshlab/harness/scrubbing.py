"""Settings as the copy gets them: without secrets, and with private folders for the user's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import Any

DUMMY = "dummy"
LARGEST_SCRUBBED_BYTES = 2**20  # A larger file is data, and is copied as it is.

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
# Matched against a name's words, in lower case and joined by spaces.
_SURELY_SECRET = re.compile(
    r"((api|access|private|secret|license) ?keys?|(access|refresh|auth|api|bot|id) ?token|secrets?"
    r"|password|passwd|passphrase|authorization|cookies?|credentials?)( \d+| value| hash)?$"
)
_MAYBE_SECRET = re.compile(
    r"(keys?|token|\b(auth|pass|pwd|pin|pat|jwt|bearer|dsn|sig|signature|sk|ak))( ?\d+| value)?$"
)
_NOT_SECRET = re.compile(
    r"^(max|min|num|use|require)\b|\b(per|hot|sort|cache|primary|storage|shortcut) ?(keys?|token)$"
)
# Within a secret such as `auth`, these say how it works, and a plugin may check their values.
_DESCRIBES = re.compile(r"\b(type|mode|kind|method|scheme|provider|env|ms|seconds|port|dir|path)$")
_HOLDS_SECRETS = ("env", "headers")  # Under any name at all.

_URL = re.compile(r"(\b[a-z][a-z0-9+.-]{0,20}://)([^\s/?#'\"`]*@)?([^\s'\"`]*)", re.IGNORECASE)
_QUERY_VALUE = re.compile(r"([?&#;])([^=&#]+)=([^&#;]*)")
_RANDOM_SEGMENT = re.compile(r"(?<=/)(?=[\w:-]*\d)(?=[\w:-]*[A-Za-z])[\w:-]{20,}(?=[/?#]|$)")
_KNOWN_TOKEN = re.compile(
    r"\b(?:(?:sk|pk|xox\w|glpat|tvly)-|(?:gh\w|github_pat|hf|npm|sk)_|AKIA|AIza|eyJ)[\w.-]{12,}"
    r"|(?<=\bBearer )[^\s'\"`$]+"
)
# `--token X`, `TOKEN=X`, `"token": "X"`, and `process.env.TOKEN ?? 'X'`.
_NAME = re.compile(r"(?<![\w-])(-*)([\w-]+)(['\"]?\]?\)?\s*(?:=|:|\?\?|\|\|)\s*|\s+)")
_QUOTED = re.compile(r"(['\"`])(?:\\.|(?!\1).)+\1")
_BARE = re.compile(r"(?:Bearer |Basic )?[^\s'\"`&;,-][^\s'\"`&;,]*")
_EXPRESSION = "__jsExpr"


@dataclass(slots=True)
class Scrubber:
    """In stored data a `key` is seldom a secret, so with `is_data` only sure names count."""

    private_folders: Mapping[PurePath, str]
    is_data: bool = False
    secrets_replaced: int = 0
    folders_swapped: frozenset[PurePath] = frozenset()

    def scrubbed(self, value: Any, name: str = "", *, is_secret: bool = False) -> Any:
        words = _words(name)
        is_secret = self._is_secret(words) or (is_secret and not _DESCRIBES.search(words))
        if isinstance(value, dict) and not (is_secret and _EXPRESSION in value):
            holds = name in _HOLDS_SECRETS and not self.is_data
            return {
                key: self.scrubbed(inner, key, is_secret=is_secret or (holds and _is_opaque(inner)))
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [
                self.scrubbed(inner, name, is_secret=is_secret or self._is_secret_flag(before))
                for before, inner in zip([None, *value], value, strict=False)
            ]
        if value is None or value == "" or isinstance(value, bool):
            return value
        if is_secret:
            self.secrets_replaced += 1
            return 1 if isinstance(value, int | float) else DUMMY
        return self._text(value, name) if isinstance(value, str) else value

    def _is_secret(self, words: str) -> bool:
        maybe = not self.is_data and _MAYBE_SECRET.search(words)
        return bool(maybe or _SURELY_SECRET.search(words)) and not _NOT_SECRET.search(words)

    def _is_secret_flag(self, argument: object) -> bool:
        is_flag = isinstance(argument, str) and re.fullmatch(r"--?[\w-]+", argument)
        return bool(is_flag) and self._is_secret(_words(str(argument)))

    def _text(self, text: str, name: str) -> str:
        for real, private in self.private_folders.items() if name != "name" else ():
            if real.name in text and PurePath(text).is_relative_to(real):
                self.folders_swapped |= {PurePath(text)}
                return PurePath(private, PurePath(text).relative_to(real)).as_posix()
        clean = _KNOWN_TOKEN.sub(DUMMY, text) if name != "name" else text
        if not self.is_data and name not in ("name", "id"):
            clean = self._without_named(without_url_secrets(clean), is_code=name == _EXPRESSION)
        self.secrets_replaced += clean != text
        return clean

    def _without_named(self, text: str, *, is_code: bool) -> str:
        for found in reversed(list(_NAME.finditer(text))):
            dashes, name, joint = found.groups()
            if not (dashes or joint.strip()) or not self._is_secret(_words(name)):
                continue
            if value := _QUOTED.match(text, found.end()):
                text = f"{text[: value.start() + 1]}{DUMMY}{text[value.end() - 1 :]}"
            elif value := (re.compile(r"\d+") if is_code else _BARE).match(text, found.end()):
                text = f"{text[: value.start()]}{1 if is_code else DUMMY}{text[value.end() :]}"
        return text


def without_url_secrets(text: str) -> str:
    """Drops users and passwords, and replaces what looks like a token in paths and queries."""

    def query_value(found: re.Match[str]) -> str:
        words = _words(found[2])
        is_secret = len(found[3]) > 8 or _MAYBE_SECRET.search(words) or _SURELY_SECRET.search(words)
        return f"{found[1]}{found[2]}={DUMMY}" if is_secret else found[0]

    def url(found: re.Match[str]) -> str:
        if found[1].lower() == "file://":
            return found[0]
        return found[1] + _QUERY_VALUE.sub(query_value, _RANDOM_SEGMENT.sub(DUMMY, found[3]))

    return _URL.sub(url, text)


@lru_cache(4096)
def _words(name: str) -> str:
    return " ".join(filter(None, _WORD_BREAK.split(name))).lower()


def _is_opaque(value: object) -> bool:
    """Whether a variable's or a header's value is more than a switch, a path or an address."""
    return isinstance(value, str) and not re.match(r"[a-z0-9]{0,5}$|[/~.]|\w:[\\/]|\w+://", value)
