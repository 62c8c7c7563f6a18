"""Ragged columns and their roles: unpad, cut, join and hash sequences."""
