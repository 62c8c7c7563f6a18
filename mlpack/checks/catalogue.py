"""Every check that a rule file may call, and every class of evidence that a check may take."""

from __future__ import annotations

# Importing a family's module registers its checks.
from mlpack.checks.rules import (  # noqa: F401
    batch,
    blend,
    coverage,
    log,
    order,
    pack,
    rcp,
    seed,
    submission,
    system,
)
from mlpack.checks.rules.batch.logged import LoggedBatch
from mlpack.checks.rules.registry import REGISTERED
from mlpack.evidence.packed.audit import Audit
from mlpack.evidence.packed.inspection import Inspection
from mlpack.evidence.runs.blend import Blend
from mlpack.evidence.runs.evaluation import Evaluation
from mlpack.evidence.runs.experiment import Experiment
from mlpack.submission.package import Package
from mlpack.submission.result_set import ResultSet
from mlpack.submission.reuse import Reuse
from mlpack.submission.system import System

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
