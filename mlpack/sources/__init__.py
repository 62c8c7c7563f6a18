"""Find data, and open packed data with its manifest."""
