"""Whole jobs: measure, save the records, analyse them and write the report."""
