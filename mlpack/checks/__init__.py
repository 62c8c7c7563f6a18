"""The jobs `check` and `audit`, their engine, and a folder for each family of rules."""
