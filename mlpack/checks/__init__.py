"""Rule files, and one module per family of checks."""
