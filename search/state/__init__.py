"""The state of a sweep, derived from its event log."""
