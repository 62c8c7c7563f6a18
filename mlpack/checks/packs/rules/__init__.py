"""`pack.*`: the rules on packed data."""
