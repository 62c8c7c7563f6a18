"""Measurements of traces. They hold no thresholds: the checks judge them."""
