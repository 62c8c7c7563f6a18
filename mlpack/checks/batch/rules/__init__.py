"""The rules `batch.*`."""
