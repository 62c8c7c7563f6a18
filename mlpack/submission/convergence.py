"""Reference convergence points: is a result set faster to converge than the reference allows?

Verdicts match the official checker's, so its choices are kept: which lines count, how points are pruned, and
the sample sizes of its t-test.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Any

from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import Log, as_number

_BY_EPOCH_NUM = {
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
_WITHOUT_RUN_COUNT = ("dlrm", "minigo")  # the official checker raises KeyError on these
_WORDS = ("global_batch_size", "submission_benchmark", "eval_error", "eval_accuracy", "run_stop")
_NEVER = 1e9
_ALPHA, _PRECISION = 0.05, 1e-4
_LLAMA_405B_ALLOWANCE = 46_080  # one evaluation interval, from round 5.0
_FID_AT_MOST, _CLIP_AT_LEAST = 90.0, 0.15


@dataclass(frozen=True)
class Verdict:
    ok: bool | None  # None where the official checker raises an exception
    message: str
    scaling_factor: float | None = None
    bypassable: bool = False
    logs_at_fault: bool = True


@dataclass(frozen=True)
class Point:
    batch_size: float
    mean: float
    deviation: float
    runs: int
    name: str


class _Undecidable(Exception):
    pass


def judge_convergence(logs: list[Log], ruleset: str, train_samples: bool) -> Verdict:
    try:
        benchmark, batch_size = (
            _common(logs, "submission_benchmark"),
            _common(logs, "global_batch_size"),
        )
        if not isinstance(benchmark, str):
            raise _Undecidable("the logs name no benchmark")
        if benchmark in _WITHOUT_RUN_COUNT or not reference_points(ruleset, benchmark):
            cause = (
                f"mlperf-logging has no {'run count' if benchmark == 'dlrm' else 'reference points'} "
                f"for {brief(benchmark)!r}"
            )
            return Verdict(
                None,
                f"{cause} in its RCP checker, which raises an exception here",
                logs_at_fault=False,
            )
        lengths = [
            _length_of_run(log, benchmark, ruleset, train_samples and benchmark == "bert")
            for log in logs
        ]
    except _Undecidable as cause:
        return Verdict(
            None,
            f"{cause}, so convergence cannot be judged (the official checker raises an exception)",
        )
    if as_number(batch_size) is None:
        return Verdict(False, "no log gives global_batch_size as a number")
    dropped = official.tolerated_runs(benchmark)
    if (failed := lengths.count(_NEVER)) > dropped:
        return Verdict(False, f"{failed} runs did not converge, where {dropped} may fail")
    return _compare(
        sorted(lengths)[dropped : len(lengths) - dropped], batch_size, benchmark, ruleset
    )


def _compare(counted: list[float], batch_size: float, benchmark: str, ruleset: str) -> Verdict:
    point = select_point(ruleset, benchmark, batch_size)
    if point is None:
        return Verdict(
            False,
            f"batch size {batch_size:,} is above every reference point: one must be added",
            bypassable=True,
        )
    if not counted:
        return Verdict(False, "there are too few runs for an olympic mean", bypassable=True)
    mean, least = fmean(counted), _least_mean(point, official.required_runs(benchmark) or 0)
    if benchmark == "llama31_405b" and official.version(ruleset) >= (5,):
        least -= _LLAMA_405B_ALLOWANCE
    figures = (
        f"the runs converge at {mean:,.7g} on average; "
        f"{point.name} has a mean of {point.mean:,.7g}, and allows down to {least:,.7g}"
    )
    if mean <= 0 or mean < point.mean / (point.mean / least):
        return Verdict(False, figures, bypassable=True)
    factor = max(1.0, point.mean / mean)
    return Verdict(True, figures + f"; the score is scaled by {factor:.4f}" * (factor > 1), factor)


@cache
def reference_points(ruleset: str, benchmark: str) -> list[Point]:
    """Pruned: from the fastest point on, without those that lie above the line between their neighbours."""
    dropped, points = official.tolerated_runs(benchmark), []
    for record in (official.reference_table(ruleset, benchmark) or {}).values():
        lengths = sorted(record.get("samples to converge") or record["Epochs to converge"])
        middle = lengths[dropped : len(lengths) - dropped]
        points.append(
            Point(
                record["BS"],
                fmean(middle),
                pstdev(lengths),
                len(middle),
                f"the RCP at batch size {record['BS']:,}",
            )
        )
    points.sort(key=lambda point: point.batch_size)
    start = min(points, key=lambda point: point.mean).batch_size if points else 0
    candidates = [point for point in points if point.batch_size >= start]
    kept = candidates[:1]
    for point, after in pairwise(candidates[1:]):
        if point.mean <= _between(kept[-1], after, point.batch_size, 0).mean:
            kept.append(point)
    sizes = {point.batch_size for point in kept + candidates[-1:]}
    return [point for point in points if point.batch_size in sizes]


def select_point(ruleset: str, benchmark: str, batch_size: float) -> Point | None:
    """A batch size below every point is held to the smallest."""
    points = reference_points(ruleset, benchmark)
    above = next((point for point in points if point.batch_size >= batch_size), None)
    below = max(
        (point for point in points if point.batch_size < batch_size),
        key=lambda p: p.batch_size,
        default=None,
    )
    if above is None or below is None or above.batch_size == batch_size:
        return above
    return _between(below, above, batch_size, 2 * (official.required_runs(benchmark) or 0))


def _between(low: Point, high: Point, batch_size: float, runs: int) -> Point:
    span, offset = high.batch_size - low.batch_size, batch_size - low.batch_size
    mean, deviation = (
        b if offset >= span else (b - a) / span * offset + a
        for a, b in ((low.mean, high.mean), (low.deviation, high.deviation))
    )
    name = f"the RCP interpolated between batch sizes {low.batch_size:,} and {high.batch_size:,}"
    return Point(batch_size, mean, deviation, runs, name)


def _least_mean(point: Point, submission_runs: int) -> float:
    """The fastest mean that a one-sided t-test accepts, on the grid that the official bisection ends on."""
    from scipy.special import stdtrit

    if not point.deviation:
        return point.mean
    counted = submission_runs - 2
    error = point.deviation * math.sqrt(1 / point.runs + 1 / counted)
    exact = max(0.0, point.mean + float(stdtrit(point.runs + counted - 2, _ALPHA)) * error)
    cell = point.mean / 2 ** max(0, math.ceil(math.log2(point.mean / _PRECISION)))
    return (exact // cell + 0.5) * cell


def _common(logs: list[Log], word: str) -> Any:
    """The official reader takes the last line that has the word anywhere in it."""
    values = [
        next((event.logged for event in reversed(log.events) if word in event.full_string), None)
        for log in logs
    ]
    for log, value in zip(logs, values, strict=True):
        if value != values[0]:
            raise _Undecidable(
                f"{word} is {brief(values[0], 40)} in {logs[0].path.name} but {brief(value, 40)} in {log.path.name}"
            )
    return values[0] if values else None


def _length_of_run(log: Log, benchmark: str, ruleset: str, train_samples: bool) -> float:
    for broken in log.broken:
        if any(word in broken.text for word in _WORDS):
            raise _Undecidable(f"line {broken.line} of {log.path.name} is broken")
    scores: dict[Any, dict[str, float]] = defaultdict(dict)
    reached, length, line = None, _NEVER, 0
    try:
        for event in log.events:
            line, text = event.lineno, event.full_string
            if train_samples:
                reached = event.logged if "train_samples" in text else reached
            elif "eval_accuracy" in text or "eval_error" in text:
                if benchmark == "stable_diffusion":
                    unit = "step_num" if ruleset == "3.1.0" else "samples_count"
                    scores[event.metadata[unit]][event.metadata["metric"]] = event.logged
                else:
                    reached = (
                        round(event.metadata["epoch_num"], 3)
                        if benchmark in _BY_EPOCH_NUM
                        else event.metadata["samples_count"]
                    )
            if event.key == "run_stop" and event.metadata["status"] != "success":
                length = _NEVER
            elif event.key == "run_stop":
                if benchmark == "stable_diffusion":
                    reached = min(
                        at
                        for at, score in scores.items()
                        if score["FID"] <= _FID_AT_MOST and score["CLIP"] >= _CLIP_AT_LEAST
                    )
                length = float(as_number(reached))  # type: ignore[arg-type]
    except (KeyError, TypeError, ValueError) as error:
        what = f"lacks {error}" if isinstance(error, KeyError) else "has no usable evaluation"
        raise _Undecidable(f"{log.path.name} {what} at line {line}") from None
    return length
