"""Settings as the copy gets them: without secrets, and with private folders for the user's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from dshlab.harness.home.secret_files import KEY_TEXT

DUMMY = "dummy"

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Matched against a name's words, in lower case and joined by spaces.
_SURELY_SECRET = re.compile(
    r"((api|access|private|secret|license) ?keys?|(access|refresh|auth|api|bot|id) ?token|secrets?"
    r"|password|passwd|passphrase|authorization|cookies?|credentials?|(db|smtp|admin) pass)"
    r"( \d+| value| hash)?$"
)
# Sure in settings, as a whole name or at the end of a variable's.
_SHORT_SECRET = re.compile(r"(token|auth|pass|pwd?|pin|pat|jwt|bearer|dsn)( ?\d+)?")
# Under these, only a value that looks random is a secret.
_MAYBE_SECRET = re.compile(
    r"(keys?|tokens?|\b(auth|pass|pwd?|pin|pat|jwt|bearer|dsn|sig|signature|sk|ak)|^env|^headers)"
    r"( ?\d+| value)?$"
)
_NOT_SECRET = re.compile(
    r"^(max|min|num|use|require)\b|\b(per|sort|cache|primary|storage|public) ?(keys?|token)$"
)
# Within a secret such as `auth`, these say how it works, and a plugin may check their values.
_DESCRIBES = re.compile(r"\b(type|mode|kind|method|scheme|provider|env|ms|seconds|port|dir|path)$")
_CHOICES = ("", "none", "auto", "off", "basic", "bearer", "oauth", "true", "false", "null")
_JWK_SECRETS = ("d", "p", "q", "dp", "dq", "qi", "k")

_URL = re.compile(r"(\b[a-z][a-z0-9+.-]{0,20}://)([^\s/?#'\"`]*@)?([^\s'\"`]*)", re.IGNORECASE)
_QUERY_VALUE = re.compile(r"([?&#;])([^=&#]+)=([^&#;]*)")
_LONG_SEGMENT = re.compile(r"(?<=/)[\w:-]{20,}(?=[/?#]|$)")
_KNOWN_TOKEN = re.compile(
    r"\b(?:(?:sk|pk|xox\w|glpat|tvly)-|(?:gh\w|github_pat|hf|npm|sk)_|AKIA|AIza|eyJ)"
    r"(?=[\w.-]*(?:[A-Z\d]|[a-z]{16}))[\w.-]{12,}"
    r"|(?<=\bBearer )(?![a-z]{1,15}\b)[^\s'\"`$]+"
)
# `--token X`, `TOKEN=X`, `"token": "X"`, and `process.env.TOKEN ?? 'X'`.
_NAME = re.compile(r"(?<![\w-])(-*)([\w-]+)(['\"]?\]?\)?\s*(?:=|:|\?\?|\|\|)[ \t]*|\s+)")
_QUOTED = re.compile(r"\[?\s*('{3}|\"{3}|['\"`])((?:\\.|(?!\1)[^\\])+)\1", re.DOTALL)
_BARE = re.compile(r"(?:Bearer |Basic )?[^\s'\"`&;,{[|>-][^\s'\"`&;,]*")
_EXPRESSION = "__jsExpr"


@dataclass(slots=True)
class Scrubber:
    """In stored data a `key` is seldom a secret, so with `is_data` only sure names count."""

    private_folders: Mapping[PurePath, str]
    is_data: bool = False
    replaced: set[str] = field(default_factory=set)  # The names of the settings.
    folders_swapped: set[PurePath] = field(default_factory=set)

    def scrubbed(self, value: Any, name: str = "", *, within: str = "") -> Any:
        """`within` is the name of the secret, sure or not, that this value is a part of."""
        if self._may_be_secret(name) and (_is_sure(name) or not _is_sure(within)):
            within = name
        elif _DESCRIBES.search(_words(name)):
            within = ""
        if isinstance(value, dict) and not (_is_sure(within) and _EXPRESSION in value):
            private = dict.fromkeys(_JWK_SECRETS, "privateKey") if "kty" in value else {}
            return {
                key: self.scrubbed(inner, private.get(key) or key, within=within)
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [
                self.scrubbed(inner, name, within=self._secret_flag(before) or within)
                for before, inner in zip([None, *value], value, strict=False)
            ]
        if name == _EXPRESSION and within and isinstance(value, str):
            # Code must stay code, so only its texts are judged.
            return self._text(_QUOTED.sub(lambda text: self._literal(text, within), value), name)
        if _is_secret(within, value):
            self._note(within)
            return 1 if isinstance(value, int | float) else DUMMY
        return self._text(value, name) if isinstance(value, str) else value

    def scrubbed_text(self, text: str) -> str:
        """For a whole file, in a format that is not parsed."""
        return self._without_named(self._without_tokens(text, "", in_urls=True))

    def _literal(self, quoted: re.Match[str], name: str) -> str:
        return quoted[0].replace(quoted[2], self.scrubbed(quoted[2], name))

    def _may_be_secret(self, name: str) -> bool:
        words = _words(name)
        maybe = not self.is_data and _MAYBE_SECRET.search(words)
        return bool(maybe or _SURELY_SECRET.search(words)) and not _NOT_SECRET.search(words)

    def _secret_flag(self, argument: object) -> str:
        is_flag = isinstance(argument, str) and re.fullmatch(r"--?[\w-]+", argument)
        return str(argument) if is_flag and self._may_be_secret(str(argument)) else ""

    def _note(self, name: str) -> None:
        """A name in stored data may be a part of a conversation, and any may be a secret."""
        is_plain = re.fullmatch(r"[\w.-]{1,40}", name, re.ASCII) and not _looks_random(name)
        if self.is_data and (sure := _SURELY_SECRET.search(_words(name))):
            is_plain = is_plain and sure.start() == 0
            self.replaced.add(name if is_plain else sure[0])
        else:
            self.replaced.add(name if is_plain and not self.is_data else "a value")

    def _text(self, text: str, name: str) -> str:
        if name == "name":  # Of a module.
            return text
        for real, private in self.private_folders.items():
            if real.name in text and PurePath(text).is_relative_to(real):
                self.folders_swapped.add(PurePath(text))
                return PurePath(private, PurePath(text).relative_to(real)).as_posix()
        is_setting = not self.is_data and name != "id"
        clean = self._without_tokens(text, name, in_urls=is_setting)
        return self._without_named(clean, is_code=name == _EXPRESSION) if is_setting else clean

    def _without_tokens(self, text: str, name: str, *, in_urls: bool) -> str:
        clean = _KNOWN_TOKEN.sub(DUMMY, KEY_TEXT.sub(DUMMY, text))
        clean = without_url_secrets(clean) if in_urls else clean
        if clean != text:
            self._note(name)
        return clean

    def _without_named(self, text: str, *, is_code: bool = False) -> str:
        for found in reversed(list(_NAME.finditer(text))):
            dashes, name, joint = found.groups()
            if not (dashes or joint.strip()) or not self._may_be_secret(name):
                continue
            if quoted := _QUOTED.match(text, found.end()):
                start, end = quoted.span(2)
            elif bare := (re.compile(r"\d+") if is_code else _BARE).match(text, found.end()):
                start, end = bare.span()
            else:
                continue
            if text[start:end] != DUMMY and _is_secret(name, text[start:end]):
                self._note(name)
                text = f"{text[:start]}{1 if text[start:end].isdigit() else DUMMY}{text[end:]}"
        return text


def without_url_secrets(text: str) -> str:
    """Drops users and passwords, and replaces what looks like a token in paths and queries."""

    def segment(found: re.Match[str]) -> str:
        return DUMMY if _looks_random(found[0]) else found[0]

    def query_value(found: re.Match[str]) -> str:
        is_secret = found[2] == "key" or _is_secret(found[2], found[3])
        return f"{found[1]}{found[2]}={DUMMY}" if is_secret else found[0]

    def url(found: re.Match[str]) -> str:
        if found[1].lower() == "file://":
            return found[0]
        return found[1] + _QUERY_VALUE.sub(query_value, _LONG_SEGMENT.sub(segment, found[3]))

    return _URL.sub(url, text)


@lru_cache(4096)
def _words(name: str) -> str:
    return " ".join(filter(None, _WORD_BREAK.split(name))).lower()


@lru_cache(4096)
def _is_sure(name: str) -> bool:
    short = name.rpartition("_")[2].lower() if name.isupper() else _words(name)
    return bool(_SURELY_SECRET.search(_words(name)) or _SHORT_SECRET.fullmatch(short))


def _is_secret(name: str, value: object) -> bool:
    """`name` may be that of a secret. If it is not sure to be, the value decides."""
    if not name or value is None or isinstance(value, bool) or str(value).lower() in _CHOICES:
        return False
    is_count = _words(name).endswith("token") and re.fullmatch(r"\d{1,7}", str(value))
    if _is_sure(name) and not is_count:
        return True
    is_place = re.match(r"[~.]?/\w*[/.]|\w:[\\/]|\w+://", str(value))
    return isinstance(value, str) and not is_place and any(map(_looks_random, value.split()))


def _looks_random(text: str) -> bool:
    """Whether it was generated. Words, such as `createdAt` or `text-embedding-3-small`, are not."""
    pieces = _PIECE.findall(text)
    joints = sum(len(_PIECE.findall(run)) - 1 for run in re.findall(r"[A-Za-z0-9]+", text))
    is_choppy = joints >= 4 and (len(text) < 3.5 * len(pieces) or sum(map(str.isdigit, pieces)) > 2)
    is_hex = re.search(r"[0-9a-f]{12}", text, re.IGNORECASE)
    return len(text) >= 12 and bool(is_choppy or is_hex or any(len(p) >= 16 for p in pieces))
