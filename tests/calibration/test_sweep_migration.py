"""Sweeps in record format 1 keep their figures and their answers."""

import json
import shutil
from pathlib import Path

import dshlab
from dshlab.studies.calibration.records import SWEEP, SweepRun

OF_0_1_0 = Path(__file__).parents[1] / "records-v1/calibration-sweep.records.jsonl"


def calibration_in(folder):
    return dshlab.read_results(folder).chapters[0].calibrations[0]


def test_the_runs_of_0_1_0_keep_their_figures_and_sizes(tmp_path):
    shutil.copy(OF_0_1_0, tmp_path)
    _, *stored = map(json.loads, OF_0_1_0.read_bytes().splitlines())
    assert [
        (run.seq, run.shape.nodes, run.returned, run.cold.ms, run.trace.wait("open").ms)
        for run in SWEEP.require(tmp_path).of(SweepRun)
    ] == [
        tuple(row[key] for key in ("seq", "surface_nodes", "returned", "prestep_ms", "load_ms"))
        for row in stored
    ]
    found = calibration_in(tmp_path)
    assert (found.warn.low, found.danger.low, found.compaction.verdict) == (11_274, 21_442, "helps")


def test_a_stored_wait_for_the_network_is_still_reported(tmp_path):
    heading, tiny, larger = map(json.loads, OF_0_1_0.read_bytes().splitlines()[:3])
    held = tiny | {"phase": "network", "returned": False, "prestep_ms": 5_500}
    rows = heading, tiny, larger, held | {"network_users": ["remote"]}
    SWEEP.path(tmp_path).write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    assert calibration_in(tmp_path).decision.text.startswith("`remote` waits for the network")
