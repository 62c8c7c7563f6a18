"""The official RCP verdict: does a result set converge faster than the reference allows?"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from mlpack.checks.submission.logs.events import Log, as_number
from mlpack.checks.submission.logs.progress import unit_of
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.reference_points import Point, Reference
from mlpack.checks.submission.official.run_lengths import (
    NEVER,
    LengthReader,
    Undecidable,
    common_value,
    counted_field,
)
from mlpack.common.errors import brief

_UNKNOWN_TO_CHECKER = ("dlrm", "minigo")  # it raises KeyError on these
_LLAMA_405B_ALLOWANCE = 46_080  # samples: one evaluation interval, from round 5.0


@dataclass(frozen=True)
class RcpComparison:
    """The runs beside the reference, in the benchmark's own epochs or samples."""

    lengths: list[float]  # of the runs that converged
    mean: float  # olympic
    point: Point
    lowest: float  # the fastest mean that is allowed
    unit: str

    @property
    def ok(self) -> bool:
        max_speedup = self.point.mean / self.lowest  # the official checker rounds this way
        return self.mean > 0 and self.mean >= self.point.mean / max_speedup


@dataclass(frozen=True)
class Convergence:
    ok: bool | None  # None where the official checker raises an exception
    message: str
    scaling_factor: float | None = None
    bypassable: bool = False
    logs_at_fault: bool = True
    unconverged: int = 0  # runs, where they are too many
    comparison: RcpComparison | None = None


def judge_convergence(
    logs: Sequence[Log],
    ruleset: str,
    reference: Reference,
    *,
    bert_train_samples: bool,
    damaged: Collection[Path] = (),
) -> Convergence:
    """The official verdict, unless some logs are `damaged`.

    The others then give the batch size, and one without a usable end has not converged.
    """
    sound = [log for log in logs if log.path not in damaged] or logs
    try:
        benchmark = common_value(sound, "submission_benchmark")
        batch_size = common_value(sound, "global_batch_size")
        if benchmark != reference.benchmark:
            raise Undecidable("the logs name no benchmark")
        if benchmark in _UNKNOWN_TO_CHECKER or not reference.points:
            return _without_reference(benchmark)
        reader = LengthReader(benchmark, ruleset, bert_train_samples and benchmark == "bert")
        lengths = [reader.read(log, is_damaged=log.path in damaged) for log in logs]
    except Undecidable as cause:
        consequence = "convergence cannot be judged (the official checker raises an exception)"
        return Convergence(ok=None, message=f"{cause}, so {consequence}")
    if as_number(batch_size) is None:
        return Convergence(ok=False, message="no log gives global_batch_size as a number")
    dropped = mlperf.dropped_runs(benchmark)
    failed = lengths.count(NEVER)
    if failed > dropped:
        names = [log.path.name for log, at in zip(logs, lengths, strict=True) if at == NEVER]
        listed = brief(", ".join(names), 80)
        message = f"{failed} runs do not end in success ({listed}), where {dropped} may fail"
        return Convergence(ok=False, message=message, unconverged=failed)
    verdict = _judge_lengths(lengths, batch_size, reference, ruleset)
    return _with_doubt_on_pruning(verdict, lengths, batch_size, reference, ruleset)


def _without_reference(benchmark: str) -> Convergence:
    lacking = "run count" if benchmark == "dlrm" else "reference points"
    message = (
        f"mlperf-logging has no {lacking} for {brief(benchmark)!r} in its RCP checker, "
        "which raises an exception here"
    )
    return Convergence(ok=None, message=message, logs_at_fault=False)


def _judge_lengths(
    lengths: list[float], batch_size: float, reference: Reference, ruleset: str
) -> Convergence:
    point = reference.select(batch_size)
    if point is None:
        message = f"batch size {batch_size:,} is above every reference point: one must be added"
        return Convergence(ok=False, message=message, bypassable=True)
    dropped = mlperf.dropped_runs(reference.benchmark)
    counted = sorted(lengths)[dropped : len(lengths) - dropped]
    if not counted:
        message = "there are too few runs for an olympic mean"
        return Convergence(ok=False, message=message, bypassable=True)
    lowest = point.lowest_mean(mlperf.required_runs(reference.benchmark) or 0)
    if reference.benchmark == "llama31_405b" and mlperf.version(ruleset) >= (5,):
        lowest -= _LLAMA_405B_ALLOWANCE
    field = counted_field(reference.benchmark, ruleset)
    comparison = RcpComparison(
        lengths=[length for length in lengths if length != NEVER],
        mean=fmean(counted),
        point=point,
        lowest=lowest or point.mean,
        unit=unit_of(reference.benchmark, field, point.mean),
    )
    logged_unit = unit_of(reference.benchmark, field, comparison.mean)
    message = (
        f"the runs converge at {comparison.mean:,.7g} {logged_unit} on average; {point.name} "
        f"has a mean of {point.mean:,.7g} {comparison.unit}, and allows down to {lowest:,.7g}"
    )
    if logged_unit != comparison.unit:
        message += ". The official checker compares these numbers as they stand"
        if reference.benchmark == "bert":
            message += ": give --bert-train-samples"
    if not comparison.ok:
        return Convergence(ok=False, message=message, bypassable=True, comparison=comparison)
    factor = max(1.0, point.mean / comparison.mean)
    if factor > 1:
        message += f"; the score is scaled by {factor:.4f}"
    return Convergence(ok=True, message=message, scaling_factor=factor, comparison=comparison)


def _with_doubt_on_pruning(
    verdict: Convergence,
    lengths: list[float],
    batch_size: float,
    reference: Reference,
    ruleset: str,
) -> Convergence:
    """The official verdict stands, but says when it hangs on a point that should be pruned."""
    pruned = reference.fully_pruned()
    other = _judge_lengths(lengths, batch_size, pruned, ruleset)
    if other.ok == verdict.ok or other.comparison is None:
        return verdict
    sizes = [f"{point.batch_size:,}" for point in reference.points if point not in pruned.points]
    doubt = (
        f"This verdict hangs on the official pruning, which keeps points that lie above the line "
        f"between their neighbours (at batch size {'; '.join(sizes)}): "
        f"without them the limit is {other.comparison.lowest:,.7g}"
    )
    return replace(verdict, message=f"{verdict.message}. {doubt}")
