"""A run's order, its trace, and batches for a model."""
