"""The line at which each function of a plugin spends most time, through any source map."""

import json
import shutil
import subprocess
from collections import Counter, defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from dshlab.recorder.journal import Note, Recording

_MAPPER = Path(__file__).parent / "plugins/source-maps.mjs"
_MAPPER_TIMEOUT_S = 20

Function = tuple[str, int, int | None]  # Its url, line and column. A live recording has no column.
Place = tuple[str, int]  # A url, and a line that counts from 0.


def function_of(frame: Note) -> Function:
    return frame["url"], frame["lineNumber"], frame.get("columnNumber")


@lru_cache(maxsize=1)
def hot_lines(journal: Recording) -> dict[Function, Place]:
    sources = journal.sources
    ticks: dict[Function, Counter[int]] = defaultdict(Counter)
    for note in journal.notes["profile"]:
        for node in note["profile"]["nodes"]:
            url, _, column = function = function_of(node["callFrame"])
            if column is not None and sources.is_foreign(sources.owner(url)):
                lines = node.get("positionTicks", ())
                ticks[function].update({at["line"] - 1: at["ticks"] for at in lines})
    places = {
        function: (function[0], max(lines, key=lines.__getitem__, default=function[1]))
        for function, lines in ticks.items()
    }
    return places | _in_sources(places)


def _in_sources(places: dict[Function, Place]) -> dict[Function, Place]:
    """V8 counts time by line. In minified code, only the function's own start is then known."""
    asked: dict[str, list[tuple[int, int | None]]] = {
        url: [] for url in {url for url, _, _ in places} if _has_map(url)
    }
    functions = [function for url in asked for function in places if function[0] == url]
    if not functions or not (node := shutil.which("node")):
        return {}
    for function in functions:
        url, line, column = function
        hot_line = places[function][1]
        asked[url].append((hot_line, column if hot_line == line else None))
    with suppress(OSError, subprocess.SubprocessError):  # The built file's lines are still true.
        question = json.dumps(list(asked.items())).encode()
        answer = subprocess.check_output([node, _MAPPER], input=question, timeout=_MAPPER_TIMEOUT_S)
        origins = zip(functions, json.loads(answer), strict=True)
        return {function: tuple(origin) for function, origin in origins if origin}
    return {}


def _has_map(url: str) -> bool:
    with suppress(OSError):
        file = Path(url2pathname(urlsplit(url).path))
        return url.startswith("file:") and b"//# sourceMappingURL=" in file.read_bytes()
    return False
