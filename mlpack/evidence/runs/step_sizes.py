"""The samples in a full step, and how well the traced steps determine their mean."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlpack.evidence.runs.run import Run

# A few packed steps can be equal by luck, so their deviation is taken as at least half a sample.
_MIN_STEPS_FOR_DEVIATION = 10
_MIN_PACKED_DEVIATION = 0.5


@dataclass(frozen=True)
class StepSizes:
    steps: int
    mean: float
    deviation: float
    smallest: int
    largest: int
    standard_error: float  # of the mean

    def noise(self, standard_errors: float) -> float:
        """As a share of the mean. With few steps, Student's t widens it."""
        from scipy.special import ndtr, stdtrit

        widened = float(stdtrit(max(self.steps - 1, 1), ndtr(standard_errors)))
        return widened * self.standard_error / self.mean


def measure_step_sizes(runs: Sequence[Run], data_size: int | None) -> StepSizes | None:
    """Over all these runs together. None if they have no full step."""
    by_run = [run.full_steps for run in runs if len(run.full_steps)]
    if not by_run:
        return None
    steps = sum(len(sizes) for sizes in by_run)
    samples = sum(int(sizes.sum()) for sizes in by_run)
    mean = samples / steps
    squares = sum(float(((sizes - mean) ** 2).sum()) for sizes in by_run)
    deviation = math.sqrt(squares / max(steps - 1, 1))

    assumed_deviation = deviation
    is_packed = any(one.pack_size > 1 for run in runs for one in run.passes)
    if is_packed and steps < _MIN_STEPS_FOR_DEVIATION:
        assumed_deviation = max(deviation, _MIN_PACKED_DEVIATION)
    # Steps are drawn without replacement, so a whole epoch has next to no sampling noise.
    unseen_share = 1.0
    epochs = sum(run.tally.epochs for run in runs)
    if data_size:
        unseen_share = max(1 - samples / (data_size * epochs), 1 / steps)
    return StepSizes(
        steps=steps,
        mean=mean,
        deviation=deviation,
        smallest=min(int(sizes.min()) for sizes in by_run),
        largest=max(int(sizes.max()) for sizes in by_run),
        standard_error=assumed_deviation * math.sqrt(unseen_share / steps),
    )
