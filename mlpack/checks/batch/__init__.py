"""`batch.*`: the declared batch size must count samples, and not packs."""
