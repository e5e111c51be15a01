"""The size ladder: logs built from committed recipes."""

import hashlib
from pathlib import Path

import msgspec

from dshlab.log.text import LogText
from dshlab.synth import Recipe, generate
from dshlab.tables import RECIPES


class Corpus(msgspec.Struct, frozen=True):
    recipe: Recipe
    sha256: str  # Of the rows after decompression, which no zstd version changes.
    quick: bool = True

    def build(self, folder: Path) -> Path:
        return generate(self.recipe, folder / f"{self.recipe.session_id}.jsonl.zstd").path


def ladder(quick: bool = False) -> list[Corpus]:
    corpora = msgspec.json.decode(RECIPES.read_bytes(), type=list[Corpus])
    return [corpus for corpus in corpora if corpus.quick or not quick]


def content_sha256(log: Path) -> str:
    digest = hashlib.sha256()
    for block in LogText(log).blocks():
        digest.update(block)
    return digest.hexdigest()
