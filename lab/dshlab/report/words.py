"""The words that a report takes for granted. A test keeps docs/words.md the same."""

WORDS = {
    "seq": "The number of events in a session's log. It only grows, even after a compaction.",
    "surface": "The messages that the model can still see. A compaction makes it smaller.",
    "preStep": "The wait at the start of a turn, from `turn/start` to the first `step/start`.",
    "cold": "The first turn after DSH opens a stored session, as it does after a restart.",
    "warm": "Any later turn in the same process.",
    "harness": "DSH itself. The lab is dshlab.",
    "stock": "As DSH ships, with no plugin added.",
    "poisoned": "A log with a tool call that has no result, so that every later turn fails.",
    "arm": "One of the setups that an experiment compares.",
    "block": "One run of each arm, in random order.",
    "control": "An arm that should make no difference. It shows how large the noise is.",
}
