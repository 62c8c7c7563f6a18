"""The batch size in a submission's logs, against their step counts and the packed data."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from mlpack.checks.batch.committee import COMMITTEE_FACTOR, claim_of_two
from mlpack.checks.engine.outcome import Outcomes, broken, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.runs.experiment import PackedFacts
from mlpack.checks.submission.logs.events import Log
from mlpack.checks.submission.logs.progress import LoggedCounts, accumulation_steps
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import once_for_set

_ROUNDING = 1e-9  # so that a factor of exactly the cap is not over it
# The keys that give each part of the learning rate schedule, in steps.
_SCHEDULE_KEYS = {
    "warm-up": ("opt_learning_rate_warmup_steps", "num_warmup_steps"),
    "decay": ("opt_learning_rate_training_steps",),
}


@dataclass(frozen=True)
class LoggedBatch:
    """A result set, with what is known of the packed data that its runs read."""

    results: ResultSet
    packing: PackedFacts


class _Factor(NamedTuple):
    """The samples per row that one log implies."""

    value: float
    rows_per_step: float
    log: Log


@check("samples_per_step")
def samples_per_step(batch: LoggedBatch, *, tolerance: float, slack_steps: float) -> Outcomes:
    results = batch.results
    sizes = []
    faults = []
    for log, progress in _counts(results):
        logged = log.number("global_batch_size")
        if not logged:
            continue
        size = progress.samples_per_step
        sizes.append(size)
        if abs(logged / size - 1) > tolerance + slack_steps / progress.steps:
            message = (
                f"{progress.samples:,.0f} samples in {progress.steps:,.0f} steps are "
                f"{size:,.1f} per step, but global_batch_size is {logged:,.10g}; "
                f"the limit is {tolerance:.0%}. {_consequences(results, log, size)}"
            )
            faults.append(broken(message, log.path, progress.line))
    if faults:
        yield from once_for_set(results, faults)
    elif sizes:
        against = f"against a logged {results.batch_size or 0:,.10g}"
        yield passed(f"samples over steps give {median(sizes):,.1f}, {against}")
    elif results.benchmark == "bert":  # only packing makes the count needed as evidence
        yield skipped("no log counts both its samples and its steps: log the step in tracked_stats")


@check("implied_factor")
def implied_factor(batch: LoggedBatch, *, tolerance: float, most_per_pack: float) -> Outcomes:
    results = batch.results
    if not results.logs:
        return
    factor = _logged_factor(results)
    if factor is None:
        needed = "global_batch_size, d_batch_size and the system's accelerators"
        yield skipped(f"the factor needs {needed}")
        return

    def is_near(value: float) -> bool:
        return abs(factor.value / value - 1) <= tolerance

    counted_factor = _counted_factor(results, factor.rows_per_step)
    figure = _describe(factor, counted_factor)
    ratio = batch.packing.ratio
    cap = most_per_pack if batch.packing.max_per_pack is None else batch.packing.max_per_pack
    has_cap = batch.packing.max_per_pack != 0
    if has_cap and factor.value > cap * (1 + _ROUNDING):
        yield broken(f"{figure}; a pack holds at most {cap:g}")
    elif ratio and not is_near(ratio):
        message = (
            f"{figure}, but the packed data holds {ratio:.3f}; the limit is {tolerance:.0%}. "
            f"{_consequences(results, factor.log, factor.rows_per_step * ratio)}"
        )
        # A device batch may be logged in samples already, which only a step count can show.
        may_count_samples = is_near(1) and counted_factor is not None
        yield warned(message) if may_count_samples else broken(message)
    elif is_near(1):
        yield passed(f"{figure}. A factor of 1 does not prove that the data is unpacked")
    elif ratio or is_near(COMMITTEE_FACTOR):
        yield passed(figure)
    else:
        remedy = "Give --packed to hold it against the data"
        yield warned(f"{figure}; the committee's practice covers only 2. {remedy}")


@check("logged_factor_of_two")
def logged_factor_of_two(batch: LoggedBatch, *, tolerance: float) -> Outcomes:
    factor = _logged_factor(batch.results)
    if factor is not None:
        yield from claim_of_two(factor.value, batch.packing.algorithm, tolerance)


def _counts(results: ResultSet) -> list[tuple[Log, LoggedCounts]]:
    """A run that gave up may pair its last step with the samples of its last evaluation."""
    runs = [run for run in results.measured_runs if not run.gave_up]
    return [(run.log, run.progress) for run in runs if run.progress is not None]


def _logged_factor(results: ResultSet) -> _Factor | None:
    """From the first log that gives both of its batch sizes."""
    accelerators = results.system.accelerators
    if accelerators is None:
        return None
    for log in [run.log for run in results.measured_runs] or results.logs:
        device_rows = log.number("d_batch_size") or 0
        samples = log.number("global_batch_size") or 0
        if device_rows > 0 and samples > 0:
            rows = device_rows * accumulation_steps(log) * accelerators
            return _Factor(samples / rows, rows, log)
    return None


def _counted_factor(results: ResultSet, rows_per_step: float) -> float | None:
    """The samples per row by the logs' counts of samples and steps, if they have any."""
    sizes = [progress.samples_per_step for _, progress in _counts(results)]
    return median(sizes) / rows_per_step if sizes else None


def _describe(factor: _Factor, counted_factor: float | None) -> str:
    declared = (
        f"the logs declare {factor.value:.3f} samples per row "
        f"({factor.rows_per_step:,.0f} rows per step)"
    )
    if counted_factor is None:
        return f"{declared}, which no step count confirms"
    return f"{declared}, and samples over steps give {counted_factor:.3f}"


def _consequences(results: ResultSet, log: Log, batch_size: float) -> str:
    """What else changes if this is the true batch size."""
    point = results.reference.select(round(batch_size))
    parts = [f"A batch size of {batch_size:,.0f} selects {point.name if point else 'no RCP'}"]
    for name, keys in _SCHEDULE_KEYS.items():
        for key in keys:
            steps = log.number(key)
            if steps is not None:
                parts.append(f"{name} takes {steps * batch_size:,.0f} samples")
                break
    return "; ".join(parts)
