"""`order.*`: is the order as random as the reference's? `docs/order-method.md` has the method."""

from mlpack.checks.rules.order import blocks, exact, file_order, lengths, overlap, predictable

__all__ = ["blocks", "exact", "file_order", "lengths", "overlap", "predictable"]
