"""Models whose state is the latest rows, refitted when read."""
