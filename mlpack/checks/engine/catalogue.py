"""Every check that a rule file may call, and every class of evidence that a check may take."""

from __future__ import annotations

from importlib import import_module

from mlpack.checks.batch.logged_rules import LoggedBatch
from mlpack.checks.coverage.evaluation import Evaluation
from mlpack.checks.engine.registry import REGISTERED
from mlpack.checks.packs.audit import Audit
from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.runs.blend import Blend
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.submission.package import Package
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.reuse import Reuse
from mlpack.checks.submission.system import System

# Importing these registers their checks.
_RULES = {
    "randomness": ("rules", "exact_rules", "length_rules", "mix_rules"),
    "coverage": ("rules", "logged_rules"),
    "batch": ("logged_rules", "traced_rules"),
    "packs.rules": ("claims", "content", "integrity", "statements"),
    "submission.rules": (
        *("log_clock", "log_content", "log_official", "log_schedule", "rcp", "seed", "system"),
        *("copies", "files", "log_figures", "layout", "score", "switches"),
    ),
}
for _family, _modules in _RULES.items():
    for _module in _modules:
        import_module(f"mlpack.checks.{_family}.{_module}")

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
