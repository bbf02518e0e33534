"""Resolving a user's settings into a plan."""
