"""From an experiment's records to its effects and growth fits."""
