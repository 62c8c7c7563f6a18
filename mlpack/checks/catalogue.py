"""Every check that a rule file may call, and every class of evidence that a check may take."""

from __future__ import annotations

# Importing a family's module registers its checks.
from mlpack.checks.rules import (  # noqa: F401
    audit_rules,
    batch,
    coverage,
    logs,
    order,
    order_blocks,
    order_lengths,
    packing_signs,
    packs,
    result_sets,
)
from mlpack.checks.rules.registry import REGISTERED
from mlpack.evidence.packed.inspection import Inspection
from mlpack.evidence.runs.experiment import Experiment
from mlpack.submission.result_set import ResultSet

CHECKS = REGISTERED

Evidence = (
    Experiment
    | coverage.Evaluation
    | Inspection
    | audit_rules.Audit
    | ResultSet
    | packing_signs.Declared
    | result_sets.SystemInRound
)
