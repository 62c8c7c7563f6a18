"""What a log says of its run's progress: when it evaluated, and how many steps that took."""

from __future__ import annotations

from typing import NamedTuple

from mlpack.submission.events import Event, Log, as_number

# BERT's `epoch_num` counts samples, but in early rounds it counted epochs, which stay below this.
_MIN_SAMPLE_COUNT = 10_000
# A count below this share of the last evaluation's is of epochs, or of something else.
_MIN_SHARE_OF_RUN = 0.5


class EvaluationMark(NamedTuple):
    samples: float
    line: int


class Progress(NamedTuple):
    """The samples and the steps that one event counts."""

    samples: float
    steps: float
    samples_per_step: float
    line: int


def evaluation_marks(log: Log) -> list[EvaluationMark]:
    """The evaluations, in order. Empty where `epoch_num` counts epochs."""
    lines: dict[float, int] = {}
    for event in log.all("eval_accuracy"):
        samples = as_number(event.metadata.get("epoch_num"))
        if samples is not None and samples > 0:
            lines.setdefault(samples, event.lineno)
    if max(lines, default=0) < _MIN_SAMPLE_COUNT:
        return []
    return [EvaluationMark(samples, line) for samples, line in sorted(lines.items())]


def accumulation_steps(log: Log) -> float:
    return max(log.number("gradient_accumulation_steps") or 1, 1)


def final_progress(log: Log) -> Progress | None:
    """From the last event that counts both samples and steps, if there is one."""
    marks = evaluation_marks(log)
    if not marks:
        return None
    for event in reversed(log.events):
        steps = _steps_of(event)
        if steps is None:
            continue
        samples = _samples_of(event, marks[-1])
        if samples is not None and samples >= _MIN_SHARE_OF_RUN * marks[-1].samples:
            return Progress(samples, steps, _samples_per_step(log, samples / steps), event.lineno)
    return None


def _steps_of(event: Event) -> float | None:
    step = event.metadata.get("step", event.metadata.get("step_num"))
    if isinstance(step, list) and step:  # NVIDIA logs (epoch, step)
        step = step[-1]
    steps = as_number(step)
    return steps if steps is not None and steps >= 1 else None


def _samples_of(event: Event, last_mark: EvaluationMark) -> float | None:
    fields = event.metadata
    if isinstance(event.logged, dict):
        fields = event.logged | fields
    samples = as_number(fields.get("epoch_num"))
    if samples is None and event.key == "tracked_stats" and event.lineno > last_mark.line:
        # The closing statistics follow the evaluation that ended the run.
        return last_mark.samples
    return samples


def _samples_per_step(log: Log, per_counted_step: float) -> float:
    """Some trainers count micro-batches, so the reading nearer to the logged size is taken."""
    logged = log.number("global_batch_size") or 0
    readings = (per_counted_step, per_counted_step * accumulation_steps(log))
    return min(readings, key=lambda size: abs(size - logged))
