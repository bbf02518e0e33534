"""Rankings, summaries and statistics derived from event logs, as plain data without formatting."""
