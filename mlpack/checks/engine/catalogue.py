"""Every check that a rule file may call, and every class of evidence that a check may take."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules

from mlpack.checks.batch.rules.logged import LoggedBatch
from mlpack.checks.coverage.evaluation import Evaluation
from mlpack.checks.engine.registry import REGISTERED
from mlpack.checks.packs.audit_evidence import Audit
from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.runs.blend import Blend
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.submission.package import Package
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.reuse import Reuse
from mlpack.checks.submission.system import System

# Importing a family's `rules` registers their checks.
for _family in ("randomness", "coverage", "batch", "packs", "submission"):
    _rules = import_module(f"mlpack.checks.{_family}.rules")
    for _module in iter_modules(_rules.__path__):
        import_module(f"{_rules.__name__}.{_module.name}")

CHECKS = REGISTERED

Evidence = (
    Experiment
    | Blend
    | Evaluation
    | Inspection
    | Audit
    | ResultSet
    | LoggedBatch
    | System
    | Package
    | Reuse
)
