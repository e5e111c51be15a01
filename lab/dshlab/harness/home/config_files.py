"""Reading the harness's YAML as the harness does. A `!!js` expression is `{"__jsExpr": code}`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dshlab.harness.builds.build import Build
from dshlab.harness.builds.errands import run_errand
from dshlab.log.errors import LabError

# Unquoted values, as js-yaml's JSON schema types them. `no`, `1:30` and dates stay text.
_PLAIN: dict[str, Callable[[str], object]] = {
    r"|~|null|Null|NULL": lambda _: None,
    r"true|True|TRUE|false|False|FALSE": lambda text: text.lower() == "true",
    r"[-+]?\d+": int,
    r"[-+]?0(x[\da-fA-F]+|o[0-7]+|b[01]+)": lambda text: int(text, 0),
    r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?": float,
}
_UNQUOTED = "!unquoted"


class _Loader(yaml.CBaseLoader):
    pass


_Loader.add_implicit_resolver(_UNQUOTED, re.compile(""), None)


@dataclass(frozen=True, slots=True)
class Parsed:
    value: Any = None
    fault: str | None = None  # Why the harness refuses the file. It quotes nothing of it.


def parse_as_harness(
    files: Iterable[Path], build: Build, settings: Path | None = None
) -> dict[Path, Parsed]:
    """Starts the build, to ask its own parsers. It has another for the home's `settings`."""
    parsed = {file: Parsed([]) for file in files}
    asked = [file for file in parsed if file.read_bytes().rstrip(b"\r\n") != b"[]"]
    if asked:  # An empty patch is common, and not worth a start.
        paths = [str(file.absolute()) for file in asked]
        its_own = settings and str(settings.absolute())
        answers = run_errand(build.command(stock_node=False), "yaml", files=paths, settings=its_own)
        parsed |= {file: Parsed(**answer) for file, answer in zip(asked, answers, strict=True)}
    return parsed


def text_of(file: Path) -> str:
    """As Node reads it, so a comment in another encoding does no harm."""
    return file.read_text(encoding="utf-8-sig", errors="replace")


def read_config(path: Path, build: Build | None = None) -> Any:
    """What a file says, but not whether DSH accepts it: for that, use `parse_as_harness`.

    Nothing is fetched or started without a `build`. With one, it reads what libyaml cannot.
    """
    try:
        return _value(yaml.compose(text_of(path), _Loader))
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        fault = f"see line {mark.line + 1}" if mark else "check that it is plain UTF-8 text"
        parsed = Parsed(fault=fault)
    if build:
        parsed = parse_as_harness([path], build)[path]
    if parsed.fault:
        raise LabError(f"{path} is not valid YAML: {parsed.fault}.")
    return parsed.value


def _value(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _value(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if not isinstance(node, yaml.ScalarNode):
        return None
    if node.tag == "tag:yaml.org,2002:js":
        return {"__jsExpr": node.value}
    if node.tag != _UNQUOTED:
        return node.value
    convert = next((to for form, to in _PLAIN.items() if re.fullmatch(form, node.value)), str)
    return convert(node.value)
