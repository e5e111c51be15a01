"""Running a session in the real harness under instruments."""
