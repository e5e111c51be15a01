"""Pure statistics: no clock, file or global random state."""
