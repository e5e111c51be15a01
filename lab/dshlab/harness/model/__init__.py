"""The mock model, and the protocols in which the harness talks to it."""
