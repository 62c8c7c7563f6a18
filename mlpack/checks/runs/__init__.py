"""Traces, measured as the runs of an experiment, for the three families that judge them."""
