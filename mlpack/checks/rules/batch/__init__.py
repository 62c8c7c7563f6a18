"""`batch.*`: the declared batch size must count samples, and not packs."""

from mlpack.checks.rules.batch import logged, traced
from mlpack.checks.rules.batch.committee import claim_of_two

__all__ = ["claim_of_two", "logged", "traced"]
