"""The whole lab, end to end."""
