"""Measurements, as frozen data. They hold no verdicts and no advice."""
