"""Measurements of packed data."""
