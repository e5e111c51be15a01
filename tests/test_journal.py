"""Windows may lose a line when two threads append to the journal at once."""

import json

import pytest

from dshlab.recorder.journal import Recording
from dshlab.recorder.windows import timeline_of


@pytest.mark.parametrize(
    ("lost", "left"), [(0, [("b", None), ("c", 0)]), (1, [("c", None)]), (2, [])]
)
def test_a_lost_site_costs_only_what_lies_above_it(tmp_path, lost, left):
    notes = [{"kind": "site", "id": n, "parent": n - 1, "label": "abc"[n]} for n in range(3)]
    notes.append({"kind": "entries", "entries": [[0, "hold", 2, 1], [1, "call", 2, 1]]})
    notes.append({"kind": "rss", "at_ms": 5, "mib": 1})
    del notes[lost]
    (tmp_path / "journal").write_text("\n".join(map(json.dumps, notes)))
    timeline = timeline_of(Recording(tmp_path / "journal"), 0, 5)
    assert [(site.label, site.parent) for site in timeline.sites] == left
