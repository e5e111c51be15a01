"""What keeps a harness, and its plugins, inside its private home."""
