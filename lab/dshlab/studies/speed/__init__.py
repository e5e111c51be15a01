"""The lab's own speed, as `bench` once recorded it. It is now timed in benchmarks/."""
