"""The lab's own speed."""
