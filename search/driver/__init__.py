"""Starting, resuming, detaching and stopping sweeps."""
