"""Read and record traces, and plan a run's order. Nothing here imports torch."""
