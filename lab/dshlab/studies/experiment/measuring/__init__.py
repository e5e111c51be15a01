"""Running an experiment in the real harness."""
