"""Data that ships with the lab: turns of other people's sessions, and the corpus recipes."""

from pathlib import Path

FIELD_TURNS = Path(__file__).with_name("field-turns.csv")
FIELD_STEPS = Path(__file__).with_name("field-steps.csv")
FIELD_CREDIT = (
    "The field logs are 17 v0 sessions from the public GitHub repositories bzn0488/my-dsh, "
    "WZX123188/deepseekharness- and Phylliida/deepseek-harness-mobile."
)

# A range is stored as its low end, and `as_published` keeps the author's own figure.
PUBLISHED_TURNS = Path(__file__).with_name("session-rescue-turns.csv")
PUBLISHED_CREDIT = (
    "The published table is one private v0 session on DSH 0.1.2-rc.1, from `docs/DESIGN.md` of "
    "1622352030/dsh-session-rescue 0.2.0."
)

RECIPES = Path(__file__).with_name("recipes.json")
