"""Process-level utilities with no knowledge of methods or sweeps."""
