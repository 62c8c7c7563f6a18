"""Open packed data, of one set or a blend."""
