"""Experiments: they run things and return records."""
