"""Running one job on a worker."""
