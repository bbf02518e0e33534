"""Versions of the rules that turn a user's files into splits. A sweep keeps the version that it began with."""

RELEASE_0_2_READER = 1
"""Lists fewer file types, drops alpha, and finds duplicates by file bytes, if at all."""
CURRENT_READER = 2
"""Splits are disjoint by decoded content."""
