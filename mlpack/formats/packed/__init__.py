"""The ways in which trainers store packs."""
