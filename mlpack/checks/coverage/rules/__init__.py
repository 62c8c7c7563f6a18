"""The rules `coverage.*`."""
