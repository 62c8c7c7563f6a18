"""Record a trace, from any loader. It needs NumPy alone."""
