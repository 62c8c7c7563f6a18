"""Hugging Face's trainers, on packs."""
