"""The private home: copies of the user's profile, data, sessions and project."""
