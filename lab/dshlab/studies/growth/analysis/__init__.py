"""From runs to a verdict. Pure."""
