"""Which packs each rank gets in each step."""
