"""The one rule for which files are a data set. `discovery.py` applies it, step by step."""
