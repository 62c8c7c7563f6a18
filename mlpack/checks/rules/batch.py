"""`batch.*` on traces: the declared batch size must count samples."""

from __future__ import annotations

import math

from mlpack.checks.rules.order import NO_TRACES
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, counted, passed, skipped
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.experiment import Experiment, Run

COMMITTEE_FACTOR, COMMITTEE_ALGORITHM = 2, "nnlshp"


@check("declared_size")
def declared_size(
    experiment: Experiment, *, tolerance: float, standard_errors: float, most_noise: float
) -> Outcomes:
    if not experiment.runs:
        supported = (
            f"; the packed data supports a batch size of {experiment.ratio:.3f} times the packs in a step"
            if experiment.ratio
            else ""
        )
        yield skipped(f"{NO_TRACES}{supported}")
        return
    limits = (tolerance, standard_errors, most_noise)
    outcomes = [
        _judge([run], experiment, *limits)._replace(path=run.path) for run in experiment.runs
    ]
    if len(outcomes) > 1 and all(outcome.status != "fail" for outcome in outcomes):
        together = _judge(experiment.runs, experiment, *limits)  # the runs together have less noise
        if together.status == "fail" or any(
            outcome.status != together.status for outcome in outcomes
        ):
            outcomes = [together._replace(message=f"over all runs, {together.message}")]
    yield from outcomes


def _judge(
    runs: list[Run],
    experiment: Experiment,
    tolerance: float,
    standard_errors: float,
    most_noise: float,
) -> Outcome:
    from scipy.special import ndtr, stdtrit

    sizes = [run.full_steps for run in runs if len(run.full_steps)]
    steps, total = sum(map(len, sizes)), sum(int(found.sum()) for found in sizes)
    if not steps:
        return skipped("the trace has no step that is surely full: give a longer one")
    mean = total / steps
    spread = math.sqrt(
        sum(float(((found - mean) ** 2).sum()) for found in sizes) / max(steps - 1, 1)
    )
    least, most = min(found.min() for found in sizes), max(found.max() for found in sizes)
    measured = (
        f"a full step holds {mean:,.1f} samples on average ({least:,} to {most:,}, "
        f"deviation {spread:,.1f}, {counted(steps, 'step')})"
    )
    if (declared := experiment.batch_size) is None:
        return skipped(f"{measured}; give --batch-size to check a declared one")
    # Steps are drawn without replacement, so a whole epoch has no sampling noise.
    size = experiment.size and experiment.size * sum(run.tally.epochs for run in runs)
    unseen = max(1 - total / size, 1 / steps) if size else 1
    errors = float(stdtrit(max(steps - 1, 1), ndtr(standard_errors)))
    packed = any(one.unit > 1 for run in runs for one in run.passes)
    noise = errors * max(spread, 0.5 * packed * (steps < 10)) * math.sqrt(unseen / steps) / mean
    error = abs(declared - mean) / mean
    figure = f"{measured}; the declared {round(declared, 2):,.10g} is {error:.1%} off, where the limit is {tolerance:.0%}"
    figure += f" plus {noise:.1%} for noise" * (noise >= 0.0005)
    if error > tolerance + noise:
        per_step = runs[0].packs_per_step
        counts_packs = per_step and abs(declared / per_step - 1) <= tolerance
        return broken(
            f"{figure}{'. It counts packs, not samples' if counts_packs else ''}. Report a batch size of {round(mean)}"
        )
    return skipped(f"too few steps to tell: {figure}") if noise > most_noise else passed(figure)


@check("factor_of_two")
def factor_of_two(experiment: Experiment, *, tolerance: float) -> Outcomes:
    per_step = next((run.packs_per_step for run in experiment.runs if run.packs_per_step), None)
    if per_step and experiment.batch_size:
        yield from claim_of_two(experiment.batch_size / per_step, experiment.algorithm, tolerance)


def claim_of_two(factor: float, algorithm: str | None, tolerance: float) -> Outcomes:
    """Says nothing unless a factor of 2 is claimed and the algorithm is known."""
    if algorithm is not None and abs(factor / COMMITTEE_FACTOR - 1) <= tolerance:
        if algorithm == COMMITTEE_ALGORITHM:
            yield passed(
                "a factor of 2 is claimed for nnlshp, which the committee's practice covers"
            )
        else:
            yield broken(
                f"a factor of 2 is claimed for {algorithm}, but the committee's practice covers only nnlshp"
            )
