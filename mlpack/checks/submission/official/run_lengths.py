"""How long each run took to converge, as the official RCP checker reads it from a log.

That checker finds its events by words anywhere in a line, and so does this.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlpack.checks.submission.logs.events import Event, Log, as_number
from mlpack.checks.submission.official.requirements import show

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
_WORDS_READ = (
    "global_batch_size",
    "submission_benchmark",
    "eval_error",
    "eval_accuracy",
    "run_stop",
)
NEVER = 1e9  # the length that it gives a run that does not converge
# Stable Diffusion has converged at the first checkpoint that meets both.
_MAX_FID = 90.0
_MIN_CLIP = 0.15


class Undecidable(Exception):
    """The official checker would raise an exception on these logs."""


def counted_field(benchmark: str, ruleset: str) -> str:
    """The field of an evaluation's metadata that gives a run's length."""
    if benchmark == "stable_diffusion" and ruleset == "3.1.0":
        return "step_num"
    return "epoch_num" if benchmark in _COUNTED_BY_EPOCH_NUM else "samples_count"


def common_value(logs: Sequence[Log], word: str) -> Any:
    first = _last_value(logs[0], word)
    for log in logs:
        value = _last_value(log, word)
        if value != first:
            raise Undecidable(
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
class LengthReader:
    """Reads the epochs or samples that a run took to converge."""

    benchmark: str
    ruleset: str
    by_train_samples: bool

    def read(self, log: Log, *, is_damaged: bool) -> float:
        if is_damaged:
            with suppress(Undecidable):
                return self._length(log)
            return NEVER
        for broken in log.broken:
            if any(word in broken.text for word in _WORDS_READ):
                raise Undecidable(f"line {broken.line} of {log.path.name} is broken")
        return self._length(log)

    def _length(self, log: Log) -> float:
        evaluations = _Evaluations(self.benchmark, self.ruleset)
        length = NEVER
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
                    length = evaluations.length() if succeeded else NEVER
        except KeyError as key:
            raise Undecidable(f"{log.path.name} lacks {key} at line {event.lineno}") from None
        except (TypeError, ValueError):
            cause = f"{log.path.name} has no usable evaluation at line {event.lineno}"
            raise Undecidable(cause) from None
        return length


class _Evaluations:
    """Follows how far a run has got, in its benchmark's own unit."""

    def __init__(self, benchmark: str, ruleset: str) -> None:
        self.reached: Any = None
        self._benchmark = benchmark
        self._field = counted_field(benchmark, ruleset)
        self._checkpoints: dict[Any, dict[str, float]] = defaultdict(dict)

    def add(self, event: Event) -> None:
        metadata = event.metadata
        if self._benchmark == "stable_diffusion":
            self._checkpoints[metadata[self._field]][metadata["metric"]] = event.logged
        elif self._field == "epoch_num":
            self.reached = round(metadata["epoch_num"], 3)
        else:
            self.reached = metadata[self._field]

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
