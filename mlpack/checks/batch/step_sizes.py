"""The samples in a full step, and how well the traced steps determine their mean."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlpack.checks.runs.run import TracedRun
from mlpack.common.arrays import Array

# A few packed steps can be equal by luck, so their deviation is taken as at least half a sample.
_MIN_STEPS_FOR_DEVIATION = 10
_MIN_PACKED_DEVIATION = 0.5
# A kind of step that comes this often on average is absent with a chance of e**-10.
_MAX_UNSEEN_STEPS = 10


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

    def could_hide(self, declared: float, standard_errors: float) -> bool:
        """Whether steps of that mean could give these by luck, even if these are all equal."""
        error = abs(declared - self.mean)
        if error * self.steps <= _MAX_UNSEEN_STEPS:  # a few steps of one sample more or less
            return True
        if self.steps >= _MIN_STEPS_FOR_DEVIATION:
            return False
        # The sequences that fill a number of packs vary at most about as a Poisson count does.
        return error <= standard_errors * math.sqrt(max(declared, self.mean) / self.steps)


def measure_step_sizes(runs: Sequence[TracedRun], data_size: int | None) -> list[StepSizes]:
    """Over all these runs together. Empty if they have no full step.

    Where an epoch seems to have a ragged end, there are two measures: without it, and with it.
    """
    choices = [[run.full_steps for run in runs]]
    if any(run.tally.steady_steps is not None for run in runs):
        choices.insert(0, [_steady_steps(run) for run in runs])
    measures = [_measure(by_run, runs, data_size) for by_run in choices]
    return [sizes for sizes in measures if sizes is not None]


def _steady_steps(run: TracedRun) -> Array:
    return run.full_steps if run.tally.steady_steps is None else run.tally.steady_steps


def _measure(
    by_run: list[Array], runs: Sequence[TracedRun], data_size: int | None
) -> StepSizes | None:
    by_run = [sizes for sizes in by_run if len(sizes)]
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
    if data_size and not any(run.tally.has_pieces for run in runs):
        unseen_share = max(1 - samples / (data_size * epochs), 1 / steps)
    return StepSizes(
        steps=steps,
        mean=mean,
        deviation=deviation,
        smallest=min(int(sizes.min()) for sizes in by_run),
        largest=max(int(sizes.max()) for sizes in by_run),
        standard_error=assumed_deviation * math.sqrt(unseen_share / steps),
    )
