"""Reading the harness's YAML as the harness does."""

from pathlib import Path
from typing import Any

import yaml

from dshlab.log.errors import LabError


class _Loader(yaml.CSafeLoader):
    pass


# The harness holds a `!!js` expression as this object, so JSON can carry it.
_Loader.add_constructor("tag:yaml.org,2002:js", lambda _, node: {"__jsExpr": node.value})


def read_config(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError):
        raise LabError(f"{path} cannot be read as YAML.") from None
