"""What the lab's code inside the harness refused or left off. `plugins/journal.cjs` writes it."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from dshlab.text import count

_PACKAGE_NAME = re.compile(r"(@[^/]+/)?[^/]+")


@dataclass(frozen=True, slots=True)
class WallRefusal:
    """Something that works on the user's machine, and that the lab's wall stopped."""

    kind: Literal["network", "write", "program"]
    target: Literal["local", "remote"] | None  # Of the network. No address is kept.
    row: str | None  # The row of the plugin that asked, if it was on the stack.
    at_s: float  # On the `time.perf_counter` clock.


class Journal:
    def __init__(self, file: Path, profile_folder: Path) -> None:
        self._file, self._profile_folder = file, profile_folder
        self._kept: tuple[list[WallRefusal], list[str]] | None = None

    def keep(self) -> None:
        """Read it a last time, before the private home goes."""
        self._kept = self.refusals(), self.left_off()

    def refusals(self) -> list[WallRefusal]:
        if self._kept:
            return self._kept[0]
        places = {row["id"]: self._place(row["name"]) for row in self._entries("row")}
        offset_s = time.perf_counter() - time.time()
        return [
            WallRefusal(
                e["kind"], e["target"], _row_in(e["stack"], places), e["epoch_ms"] / 1e3 + offset_s
            )
            for e in self._entries("refusal")
        ]

    def left_off(self) -> list[str]:
        """Sentences about the rows that would have started the user's programs."""
        if self._kept:
            return self._kept[1]
        entries = list(self._entries("off"))
        sentences = []
        for kind, noun in (("mcp", "MCP server"), ("hooks", "hook plugin")):
            if labels := sorted({str(e["label"]) for e in entries if e["kind"] == kind}):
                sentences.append(
                    f"{count(len(labels), noun)} stayed off: {', '.join(labels)}. "
                    "Pass --run-programs to start them."
                )
        return sentences

    def _entries(self, kind: str) -> Iterator[dict[str, Any]]:
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with suppress(ValueError):  # The last line of a process that was killed.
                if (entry := json.loads(line))["type"] == kind:
                    yield entry

    def _place(self, module: str) -> str:
        """The file or the folder of a row's code, spelt as `_plain` spells a stack."""
        if module.startswith("file:"):
            code = Path(url2pathname(urlsplit(module).path))
        elif Path(module).is_absolute() or not (package := _PACKAGE_NAME.match(module)):
            code = Path(module)
        else:
            code = self._profile_folder / "node_modules" / package[0]
        return code.resolve().as_posix() + ("/" if code.is_dir() else ":")


def _plain(stack: str) -> str:
    """ES modules are named by URL, and CommonJS by path."""
    return unquote(stack).replace("\\", "/")


def _row_in(stack: str, places: dict[str, str]) -> str | None:
    """The innermost plugin, since one listener calls the next."""
    frames = _plain(stack).splitlines()
    return next((row for frame in frames for row, place in places.items() if place in frame), None)
