"""Packing algorithms on NumPy arrays, with no I/O."""
