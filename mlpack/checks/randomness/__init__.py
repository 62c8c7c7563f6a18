"""`order.*`: is the order as random as the reference's? `docs/order-method.md` has the method."""
