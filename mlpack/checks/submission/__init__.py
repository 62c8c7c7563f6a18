"""Logs and submissions, read and measured. `rules/` judges them."""
