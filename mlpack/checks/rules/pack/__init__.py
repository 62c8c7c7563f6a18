"""`pack.*`: packed data. Checks of an `Inspection` run in `check` too; the rest only in `audit`."""

# Importing a module registers its checks.
from mlpack.checks.rules.pack import claims, content, integrity, statements  # noqa: F401
