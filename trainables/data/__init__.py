"""Data sets, and reading and batching images."""
