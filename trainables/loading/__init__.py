"""Finding and importing methods."""
