"""One MLLOG file: read, written and measured."""
