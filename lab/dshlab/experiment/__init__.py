"""Arms, blocks, controls, retries and time limits: the one scheduler."""
