"""The official RCP verdict: does a result set converge faster than the reference allows?

The official checker finds its events by words anywhere in a line, and so does this.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import Event, Log, as_number
from mlpack.submission.reference_points import reference_points, select_point

# The other benchmarks log their progress as `samples_count`.
_COUNTED_BY_EPOCH_NUM = {
    "bert",
    "dlrm_dcnv2",
    "gnn",
    "gpt3",
    "maskrcnn",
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
class Convergence:
    ok: bool | None  # None where the official checker raises an exception
    message: str
    scaling_factor: float | None = None
    bypassable: bool = False
    logs_at_fault: bool = True


class _Undecidable(Exception):
    """The official checker would raise an exception on these logs."""


def judge_convergence(
    logs: Sequence[Log], ruleset: str, *, bert_train_samples: bool
) -> Convergence:
    try:
        benchmark = _common_value(logs, "submission_benchmark")
        batch_size = _common_value(logs, "global_batch_size")
        if not isinstance(benchmark, str):
            raise _Undecidable("the logs name no benchmark")
        if benchmark in _UNKNOWN_TO_CHECKER or not reference_points(ruleset, benchmark):
            return _without_reference(benchmark)
        by_train_samples = bert_train_samples and benchmark == "bert"
        lengths = [
            _length_of_run(log, benchmark, ruleset, by_train_samples=by_train_samples)
            for log in logs
        ]
    except _Undecidable as cause:
        consequence = "convergence cannot be judged (the official checker raises an exception)"
        return Convergence(ok=None, message=f"{cause}, so {consequence}")
    if as_number(batch_size) is None:
        return Convergence(ok=False, message="no log gives global_batch_size as a number")
    dropped = official.dropped_runs(benchmark)
    failed = lengths.count(_NEVER)
    if failed > dropped:
        message = f"{failed} runs did not converge, where {dropped} may fail"
        return Convergence(ok=False, message=message)
    counted = sorted(lengths)[dropped : len(lengths) - dropped]
    return _compare_with_reference(counted, batch_size, benchmark, ruleset)


def _without_reference(benchmark: str) -> Convergence:
    lacking = "run count" if benchmark == "dlrm" else "reference points"
    message = (
        f"mlperf-logging has no {lacking} for {brief(benchmark)!r} in its RCP checker, "
        "which raises an exception here"
    )
    return Convergence(ok=None, message=message, logs_at_fault=False)


def _compare_with_reference(
    lengths: list[float], batch_size: float, benchmark: str, ruleset: str
) -> Convergence:
    point = select_point(ruleset, benchmark, batch_size)
    if point is None:
        message = f"batch size {batch_size:,} is above every reference point: one must be added"
        return Convergence(ok=False, message=message, bypassable=True)
    if not lengths:
        message = "there are too few runs for an olympic mean"
        return Convergence(ok=False, message=message, bypassable=True)
    mean = fmean(lengths)
    lowest = point.lowest_mean(official.required_runs(benchmark) or 0)
    if benchmark == "llama31_405b" and official.version(ruleset) >= (5,):
        lowest -= _LLAMA_405B_ALLOWANCE
    message = (
        f"the runs converge at {mean:,.7g} on average; "
        f"{point.name} has a mean of {point.mean:,.7g}, and allows down to {lowest:,.7g}"
    )
    max_speedup = point.mean / lowest  # the official checker goes by this, and rounds accordingly
    if mean <= 0 or mean < point.mean / max_speedup:
        return Convergence(ok=False, message=message, bypassable=True)
    factor = max(1.0, point.mean / mean)
    if factor > 1:
        message += f"; the score is scaled by {factor:.4f}"
    return Convergence(ok=True, message=message, scaling_factor=factor)


def _common_value(logs: Sequence[Log], word: str) -> Any:
    first = _last_value(logs[0], word)
    for log in logs:
        value = _last_value(log, word)
        if value != first:
            raise _Undecidable(
                f"{word} is {brief(first, 40)} in {logs[0].path.name} "
                f"but {brief(value, 40)} in {log.path.name}"
            )
    return first


def _last_value(log: Log, word: str) -> Any:
    for event in reversed(log.events):
        if word in event.full_string:
            return event.logged
    return None


def _length_of_run(log: Log, benchmark: str, ruleset: str, *, by_train_samples: bool) -> float:
    """The epochs or samples that the run took to converge."""
    for broken in log.broken:
        if any(word in broken.text for word in _WORDS_READ):
            raise _Undecidable(f"line {broken.line} of {log.path.name} is broken")
    evaluations = _Evaluations(benchmark, ruleset)
    length = _NEVER
    try:
        for event in log.events:
            text = event.full_string
            if by_train_samples:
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


class _Evaluations:
    """Follows how far a run has got, in its benchmark's own unit."""

    def __init__(self, benchmark: str, ruleset: str) -> None:
        self.reached: Any = None
        self._benchmark = benchmark
        self._checkpoint_key = "step_num" if ruleset == "3.1.0" else "samples_count"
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
