"""Generated sessions, laid out as a DSH home."""

from pathlib import Path

from dshlab.log.formats import FORMATS
from dshlab.log.homes import expanded, session_folder
from dshlab.synth.generator import WORKING_DIRECTORY, generate
from dshlab.synth.recipe import Recipe

_EXAMPLES = (
    Recipe(20_000, seed=1, restarts=2, cold_us_per_seq=2),
    Recipe(60_000, seed=2, restarts=5, cold_us_per_seq=300, fault="stalled-turn"),
    Recipe(8_000, seed=3, restarts=1, warm_prestep_ms=20, fault="dangling-call"),
    Recipe(300, format=4, seed=4, cold_prestep_ms=120),
)


def generate_into(home: Path, recipe: Recipe) -> Path:
    """Write a log where the harness would look for it."""
    folder = session_folder(home, WORKING_DIRECTORY, recipe.session_id)
    return generate(recipe, folder / FORMATS[recipe.format].file_name).path


def example_home(folder: Path | str) -> Path:
    """A home to try the lab on: two healthy sessions, a stalled one and a poisoned one."""
    home = expanded(folder)
    for recipe in _EXAMPLES:
        generate_into(home, recipe)
    return home
