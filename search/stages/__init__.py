"""Upstream stages: their cache keys, their jobs and their provenance."""
