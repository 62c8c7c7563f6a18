"""Packed data, measured. `rules/` judges it."""
