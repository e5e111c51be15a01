"""Anyone's experiment: named arms of any setup, on any logs."""
