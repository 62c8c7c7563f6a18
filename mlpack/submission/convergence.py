"""The official RCP verdict: does a result set converge faster than the reference allows?

The official checker finds its events by words anywhere in a line, and so does this.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import Event, Log, as_number
from mlpack.submission.progress import unit_of
from mlpack.submission.reference_points import Point, Reference
from mlpack.submission.requirements import show

# The other benchmarks, and so all new ones, log their progress as `samples_count`.
_COUNTED_BY_EPOCH_NUM = {
    "bert",
    "cosmoflow",
    "deepcam",
    "dlrm_dcnv2",
    "gnn",
    "gpt3",
    "maskrcnn",
    "oc20",
    "openfold",
    "resnet",
    "retinanet",
    "rgat",
    "rnnt",
    "ssd",
    "unet3d",
}
_UNKNOWN_TO_CHECKER = ("dlrm", "minigo")  # it raises KeyError on these
_WORDS_READ = (
    "global_batch_size",
    "submission_benchmark",
    "eval_error",
    "eval_accuracy",
    "run_stop",
)
_NEVER = 1e9  # the length that it gives a run that does not converge
_LLAMA_405B_ALLOWANCE = 46_080  # samples: one evaluation interval, from round 5.0
# Stable Diffusion has converged at the first checkpoint that meets both.
_MAX_FID = 90.0
_MIN_CLIP = 0.15


@dataclass(frozen=True)
class Comparison:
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
    comparison: Comparison | None = None


class _Undecidable(Exception):
    """The official checker would raise an exception on these logs."""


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
        benchmark = _common_value(sound, "submission_benchmark")
        batch_size = _common_value(sound, "global_batch_size")
        if benchmark != reference.benchmark:
            raise _Undecidable("the logs name no benchmark")
        if benchmark in _UNKNOWN_TO_CHECKER or not reference.points:
            return _without_reference(benchmark)
        reader = _LengthReader(benchmark, ruleset, bert_train_samples and benchmark == "bert")
        lengths = [reader.read(log, is_damaged=log.path in damaged) for log in logs]
    except _Undecidable as cause:
        consequence = "convergence cannot be judged (the official checker raises an exception)"
        return Convergence(ok=None, message=f"{cause}, so {consequence}")
    if as_number(batch_size) is None:
        return Convergence(ok=False, message="no log gives global_batch_size as a number")
    dropped = official.dropped_runs(benchmark)
    failed = lengths.count(_NEVER)
    if failed > dropped:
        names = [log.path.name for log, at in zip(logs, lengths, strict=True) if at == _NEVER]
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
    dropped = official.dropped_runs(reference.benchmark)
    counted = sorted(lengths)[dropped : len(lengths) - dropped]
    if not counted:
        message = "there are too few runs for an olympic mean"
        return Convergence(ok=False, message=message, bypassable=True)
    lowest = point.lowest_mean(official.required_runs(reference.benchmark) or 0)
    if reference.benchmark == "llama31_405b" and official.version(ruleset) >= (5,):
        lowest -= _LLAMA_405B_ALLOWANCE
    field = "epoch_num" if reference.benchmark in _COUNTED_BY_EPOCH_NUM else "samples_count"
    if reference.benchmark == "stable_diffusion":
        field = _checkpoint_key(ruleset)
    comparison = Comparison(
        lengths=[length for length in lengths if length != _NEVER],
        mean=fmean(counted),
        point=point,
        lowest=lowest or point.mean,
        unit=unit_of(reference.benchmark, field, point.mean),
    )
    message = (
        f"the runs converge at {comparison.mean:,.7g} {comparison.unit} on average; "
        f"{point.name} has a mean of {point.mean:,.7g}, and allows down to {lowest:,.7g}"
    )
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


def _common_value(logs: Sequence[Log], word: str) -> Any:
    first = _last_value(logs[0], word)
    for log in logs:
        value = _last_value(log, word)
        if value != first:
            raise _Undecidable(
                f"{word} is {_stated(first)} in {logs[0].path.name} "
                f"but {_stated(value)} in {log.path.name}"
            )
    return first


def _stated(value: object) -> str:
    return "not given" if value is None else show(value)


def _last_value(log: Log, word: str) -> Any:
    for event in reversed(log.events):
        if word in event.full_string:
            return event.logged
    return None


@dataclass(frozen=True)
class _LengthReader:
    """Reads the epochs or samples that a run took to converge."""

    benchmark: str
    ruleset: str
    by_train_samples: bool

    def read(self, log: Log, *, is_damaged: bool) -> float:
        if is_damaged:
            with suppress(_Undecidable):
                return self._length(log)
            return _NEVER
        for broken in log.broken:
            if any(word in broken.text for word in _WORDS_READ):
                raise _Undecidable(f"line {broken.line} of {log.path.name} is broken")
        return self._length(log)

    def _length(self, log: Log) -> float:
        evaluations = _Evaluations(self.benchmark, self.ruleset)
        length = _NEVER
        try:
            for event in log.events:
                text = event.full_string
                if self.by_train_samples:
                    if "train_samples" in text:
                        evaluations.reached = event.logged
                elif "eval_accuracy" in text or "eval_error" in text:
                    evaluations.add(event)
                if event.key == "run_stop":
                    succeeded = event.metadata["status"] == "success"
                    length = evaluations.length() if succeeded else _NEVER
        except KeyError as key:
            raise _Undecidable(f"{log.path.name} lacks {key} at line {event.lineno}") from None
        except (TypeError, ValueError):
            cause = f"{log.path.name} has no usable evaluation at line {event.lineno}"
            raise _Undecidable(cause) from None
        return length


def _checkpoint_key(ruleset: str) -> str:
    return "step_num" if ruleset == "3.1.0" else "samples_count"


class _Evaluations:
    """Follows how far a run has got, in its benchmark's own unit."""

    def __init__(self, benchmark: str, ruleset: str) -> None:
        self.reached: Any = None
        self._benchmark = benchmark
        self._checkpoint_key = _checkpoint_key(ruleset)
        self._checkpoints: dict[Any, dict[str, float]] = defaultdict(dict)

    def add(self, event: Event) -> None:
        metadata = event.metadata
        if self._benchmark == "stable_diffusion":
            self._checkpoints[metadata[self._checkpoint_key]][metadata["metric"]] = event.logged
        elif self._benchmark in _COUNTED_BY_EPOCH_NUM:
            self.reached = round(metadata["epoch_num"], 3)
        else:
            self.reached = metadata["samples_count"]

    def length(self) -> float:
        if self._benchmark == "stable_diffusion":
            self.reached = min(
                checkpoint
                for checkpoint, scores in self._checkpoints.items()
                if scores["FID"] <= _MAX_FID and scores["CLIP"] >= _MIN_CLIP
            )
        length = as_number(self.reached)
        if length is None:
            raise ValueError("no evaluation says how far the run got")
        return float(length)
