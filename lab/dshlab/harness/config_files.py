"""Reading the harness's YAML as the harness does. A `!!js` expression is `{"__jsExpr": code}`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from dshlab.harness.builds import Build, pinned_build
from dshlab.harness.errands import ErrandFailed, run_errand
from dshlab.harness.releases import NEWEST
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


def read_config(path: Path, build: Build | None = None) -> Any:
    """libyaml is quicker, but stricter, so the harness's own parser has the last word."""
    try:
        return _value(yaml.compose(path.read_bytes(), _Loader))
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError):
        command = (build or pinned_build(NEWEST)).command(stock_node=False)
    try:
        return run_errand(command, "yaml", file=str(path.absolute()))
    except ErrandFailed as error:
        raise LabError(f"{path} is not valid YAML, so DSH would not start: {error}.") from None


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
