"""A run's planned order, for one set or a blend. Nothing here imports torch."""
