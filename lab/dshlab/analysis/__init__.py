"""Pure functions from records to fits, verdicts and thresholds."""
