"""Attention that costs what the sequences cost, for Hugging Face's models."""
