"""Read-only access to session logs, formats v0 to v4."""
