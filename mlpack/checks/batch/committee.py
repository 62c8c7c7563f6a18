"""The MLPerf committee's practice: a pack made by NNLSHP may be counted as two samples."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken, passed
from mlpack.common.choices import AlgorithmName

# What the committee agreed on. Rule files choose how near a claim must be, and its severity.
COMMITTEE_FACTOR = 2
COMMITTEE_ALGORITHM = AlgorithmName.NNLSHP


def claim_of_two(factor: float, algorithm: str | None, tolerance: float) -> Outcomes:
    """Says nothing unless a factor of 2 is claimed and the algorithm is known."""
    if algorithm is None or abs(factor / COMMITTEE_FACTOR - 1) > tolerance:
        return
    claim = f"a factor of 2 is claimed for {algorithm}"
    if algorithm == COMMITTEE_ALGORITHM:
        yield passed(f"{claim}, which the committee's practice covers")
    else:
        yield broken(f"{claim}, but the committee's practice covers only {COMMITTEE_ALGORITHM}")
