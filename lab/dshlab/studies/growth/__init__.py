"""Whether what a plugin adds to a wait grows with the session: a check for its CI."""
