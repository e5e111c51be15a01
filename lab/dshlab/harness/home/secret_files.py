"""Which files are credentials, by their name or by what they hold."""

import re
from pathlib import Path

_NAME = re.compile(
    r"\.env(\..*|rc)?|.*\.env|\.(npmrc|netrc|pypirc|git-credentials|ssh|aws|gnupg)"
    r"|id_(rsa|ecdsa|ed25519)|.*\.(key|p12|pfx)|.*key\d*\.pem|\.credentials.*"
    r"|\.?(credentials?|secrets?|auth|tokens?|cookies)\.(json[5c]?|ya?ml|toml|txt)",
    re.IGNORECASE,
)
_NAME_IN_A_PACKAGE = re.compile(r"\.env(\..*)?|\.npmrc|\.credentials.*")

# PEM and its kin, with real or escaped line ends; PuTTY; age.
KEY_TEXT = re.compile(
    r"-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-{4,5}[\s\S]{0,300}?[A-Za-z0-9+/]{40}"
    r"[\s\S]*?(?:END [A-Z0-9 ]+-{4,5}|\Z)"
    r"|PuTTY-User-Key-File-\d[\s\S]*?Private-MAC: \w+|AGE-SECRET-KEY-1\w{40,}"
)
_WEB_KEY = re.compile(r'(?=.*"kty"\s*:).*"[dk]"\s*:\s*"[\w-]{20}', re.DOTALL)
# DER: a sequence that opens with a version (PKCS #1, #8 and #12, SEC 1). Then Java's key store.
_KEY_BYTES = re.compile(
    rb"\x30(\x82..|\x81.|.)\x02\x01[\x00\x01\x03][\x02\x04\x30]|\xfe\xed\xfe\xed", re.DOTALL
)
_LARGEST_KEY_BYTES = 2**16
_CODE = re.compile(r"\.([cm]?[jt]sx?|map|py)$")  # A plugin would not run without it.


def has_secret_name(name: str, *, is_in_package: bool = False) -> bool:
    return bool((_NAME_IN_A_PACKAGE if is_in_package else _NAME).fullmatch(name))


def holds_private_key(file: str, size_bytes: int) -> bool:
    """A database that holds a key among other things does not count."""
    if size_bytes > _LARGEST_KEY_BYTES or _CODE.search(file):
        return False
    content = Path(file).read_bytes()
    text = "" if b"\0" in content else content.decode(errors="replace")
    return bool(_KEY_BYTES.match(content) or KEY_TEXT.search(text) or _WEB_KEY.match(text))
