"""MLLOG events, result sets and system descriptions."""
