import runpy


def test_the_detector_errs_only_where_the_log_cannot_tell(pytestconfig):
    benchmark = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/detector_accuracy.py"))
    rows = benchmark["measure_accuracy"](None, seeds=1)
    assert {row["logs"] for row in rows} == {3}
    assert sum(row["hits"] for row in rows) == 18
    assert [row["case"] for row in rows if row["misses"]] == ["stalled, killed, never resumed"]
    assert [row["case"] for row in rows if row["false_alarms"]] == ["killed at once, no stall"]
