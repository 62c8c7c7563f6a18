"""Random access to packs, on disk or in memory."""
