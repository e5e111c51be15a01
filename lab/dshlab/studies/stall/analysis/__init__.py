"""From the stall study's records to its controls, verdicts, fits and comparisons."""
