"""Small modules that every package may import."""
