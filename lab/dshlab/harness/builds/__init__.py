"""Which DSH runs: the pinned releases, and an install of the user's."""
