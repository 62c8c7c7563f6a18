"""`order.*`: is the order as random as the reference's? See `docs/reference/order-method.md`."""
