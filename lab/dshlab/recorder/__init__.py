"""The instruments inside DSH, their journal, the trace that every study reads, and attribution."""
