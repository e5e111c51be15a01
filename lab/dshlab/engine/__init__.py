"""Running the real harness for a study: a script, one process, one failure type, the scheduler."""
