"""Where the time went, from logs alone: what `trace` prints and writes."""
