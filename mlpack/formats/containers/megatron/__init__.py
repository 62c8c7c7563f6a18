"""Megatron's `.bin` and `.idx`."""
