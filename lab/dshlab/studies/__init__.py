"""Each study, whole in its own folder."""
