"""Numbers in sentences."""

from __future__ import annotations


def counted(number: int, noun: str) -> str:
    """As "1 pack" or "1,024 packs"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
