"""A recipe into a log file."""

import os
from pathlib import Path
from random import Random

import msgspec

from dshlab.display import Tabular
from dshlab.log.errors import LabError, LogError
from dshlab.log.formats import FORMATS
from dshlab.log.homes import expanded
from dshlab.log.rewriter import FrameWriter, encode_row
from dshlab.log.text import LogText
from dshlab.progress import progress
from dshlab.synth.pen import START_TIME_MS, Pen
from dshlab.synth.plan import plan_session
from dshlab.synth.recipe import ID_PREFIX, Recipe
from dshlab.synth.session import SessionWriter

WORKING_DIRECTORY = "/example"


class Generated(Tabular, msgspec.Struct, frozen=True):
    path: Path
    session_id: str
    events: int
    surface_nodes: int
    surface_tokens: int
    turns: int
    file_bytes: int


def generate(recipe: Recipe, output: Path | str) -> Generated:
    """Write a log of exactly `recipe.seq` events: plain if its name ends in .jsonl, else zstd."""
    path = expanded(output)
    _refuse_to_replace_user_file(path)
    rng = Random(recipe.seed)
    plan = plan_session(recipe, rng)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with (
            partial.open("wb", buffering=2**20) as file,
            progress("generating", recipe.seq, "seq") as bar,
        ):
            writer = FrameWriter(file, compressed=path.suffix.lower() != ".jsonl")
            writer.write(encode_row(_header(recipe)))
            pen = Pen(writer, FORMATS[recipe.format], rng)
            session = SessionWriter(recipe, pen)
            for seq in session.write(plan):
                bar.update(seq - bar.n)
            if recipe.fault == "torn-tail":
                data = {"turn": session.turn + 1}
                row = {"type": "turn/start", "seq": pen.seq, "time": pen.time_ms, "data": data}
                file.write(writer.frame(encode_row(row))[:-20])
            file_bytes = file.tell()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return Generated(
        path,
        recipe.session_id,
        pen.seq,
        len(pen.surface),
        pen.surface_tokens,
        session.turn,
        file_bytes,
    )


def _header(recipe: Recipe) -> dict[str, object]:
    lineage: dict[str, object] = (
        {"parentSession": recipe.parent.session_id} if recipe.parent else {}
    )
    if not FORMATS[recipe.format].cut_in_header:
        lineage["isSeeded"] = bool(recipe.forks)
    elif recipe.forks:
        lineage["seedLength"] = _inherited_events(recipe)
    return {
        "type": "session",
        "version": recipe.format,
        "id": recipe.session_id,
        "createdAt": START_TIME_MS,
        "cwd": WORKING_DIRECTORY,
        **lineage,
        "delegationDepth": 0,
    }


def _inherited_events(recipe: Recipe) -> int:
    """The header comes first and must hold this count, so rehearse the session up to the fork."""
    rng = Random(recipe.seed)
    plan = plan_session(recipe, rng)
    with Path(os.devnull).open("wb") as nowhere:
        pen = Pen(FrameWriter(nowhere, compressed=False), FORMATS[recipe.format], rng)
        session = SessionWriter(recipe, pen)
        for _ in session.write(plan):
            if len(session.fork_seqs) == recipe.forks:
                break
    return session.fork_seqs[-1]


def _refuse_to_replace_user_file(path: Path) -> None:
    if not path.exists():
        return
    try:
        if path.is_file() and (
            not path.stat().st_size or LogText(path).header.id.startswith(ID_PREFIX)
        ):
            return
    except LogError:
        pass
    raise LabError(f"{path} exists and is not a generated log. Choose another file name.")
