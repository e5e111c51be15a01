"""From turns and sweeps to compaction thresholds, and what a guard would do with them."""
