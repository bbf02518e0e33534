"""The `sweepyard` command: argument parsing and terminal output."""
