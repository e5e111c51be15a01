"""Typed, versioned observations with machine metadata, and their files."""
