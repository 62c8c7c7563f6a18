"""Read the trace of what a run consumed, whatever wrote it."""
