"""The rules `order.*`, and those on the mix of a blend."""
