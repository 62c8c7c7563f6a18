"""What a log says of its run's progress: when it evaluated, and how many steps that took."""

from __future__ import annotations

from typing import Any, NamedTuple

from mlpack.checks.submission.logs.events import EVALUATION_KEYS, Event, Log, as_number

# BERT's `epoch_num` counts samples, but in early rounds it counted epochs, which stay below this.
_MIN_SAMPLE_COUNT = 10_000
# A count below this share of the last evaluation's is of epochs, or of something else.
_MIN_SHARE_OF_RUN = 0.5
# Here both counts are of the same moment. In blocks and in statistics they are not.
COUNTING_KEYS = ("eval_start", "eval_stop", "run_stop")
# What an evaluation's metadata may count, with the most telling first.
POSITION_FIELDS = {"samples_count": "samples", "epoch_num": "epochs", "step_num": "steps"}


class EvaluationMark(NamedTuple):
    position: float  # in samples or epochs
    line: int
    timestamp: float


class LoggedCounts(NamedTuple):
    """The samples and the steps that one event counts."""

    samples: float
    steps: float
    samples_per_step: float
    line: int


def position_of(evaluation: Event) -> float | None:
    """How far the run had got, in whatever the log counts."""
    positions = (position_in(evaluation, field) for field in POSITION_FIELDS)
    return next((position for position in positions if position is not None), None)


def position_in(event: Event, field: str) -> float | None:
    return as_number(fields_of(event).get(field))


def unit_of(benchmark: str | None, field: str, largest: float) -> str:
    """What one of the `POSITION_FIELDS` counts, given how large it gets."""
    if benchmark == "gpt3":
        return "tokens"
    counts_samples = field == "epoch_num" and largest > _MIN_SAMPLE_COUNT
    return "samples" if counts_samples else POSITION_FIELDS[field]


def fields_of(event: Event) -> dict[str, Any]:
    """Trainers put their counts in the metadata, or in the value."""
    return event.logged | event.metadata if isinstance(event.logged, dict) else event.metadata


def evaluation_marks(log: Log, field: str) -> list[EvaluationMark]:
    """The evaluations after the start, ascending by that field of their metadata."""
    marks: dict[float, EvaluationMark] = {}
    for event in log.among(EVALUATION_KEYS):
        position = as_number(event.metadata.get(field))
        if position is not None and position > 0:
            marks.setdefault(position, EvaluationMark(position, event.lineno, event.timestamp))
    return sorted(marks.values())


def bert_marks(log: Log) -> list[EvaluationMark]:
    """In samples. Empty where `epoch_num` counts epochs."""
    marks = evaluation_marks(log, "epoch_num")
    return marks if marks and marks[-1].position >= _MIN_SAMPLE_COUNT else []


def accumulation_steps(log: Log) -> float:
    return max(log.number("gradient_accumulation_steps") or 1, 1)


def final_progress(log: Log) -> LoggedCounts | None:
    """From the last event that counts both samples and steps, if there is one."""
    if log.text("submission_benchmark") == "bert":
        return _bert_progress(log)
    for event in reversed(log.among(COUNTING_KEYS)):
        samples = as_number(event.metadata.get("samples_count"))
        steps = _steps_of(event)
        if samples is not None and samples > 0 and steps is not None:
            return LoggedCounts(samples, steps, samples / steps, event.lineno)
    return None


def _bert_progress(log: Log) -> LoggedCounts | None:
    marks = bert_marks(log)
    if not marks:
        return None
    for event in reversed(log.events):
        steps = _steps_of(event)
        if steps is None:
            continue
        samples = _samples_of(event, marks[-1])
        if samples is not None and samples >= _MIN_SHARE_OF_RUN * marks[-1].position:
            samples = _samples_by_the_clock(event, samples, marks)
            return LoggedCounts(
                samples, steps, _samples_per_step(log, samples / steps), event.lineno
            )
    return None


def _steps_of(event: Event) -> float | None:
    step = event.metadata.get("step", event.metadata.get("step_num"))
    if isinstance(step, list) and step:  # NVIDIA logs (epoch, step)
        step = step[-1]
    steps = as_number(step)
    return steps if steps is not None and steps >= 1 else None


def _samples_of(event: Event, last_mark: EvaluationMark) -> float | None:
    samples = as_number(fields_of(event).get("epoch_num"))
    if samples is None and event.key == "tracked_stats" and event.lineno > last_mark.line:
        # The closing statistics follow the evaluation that ended the run.
        return last_mark.position
    return samples


def _samples_by_the_clock(event: Event, samples: float, marks: list[EvaluationMark]) -> float:
    """An event that is stamped before earlier evaluations counts the steps of its own time.

    The stamps are the fault then, and not the batch size.
    """
    stamped_before = [mark for mark in marks if mark.timestamp <= event.timestamp]
    if event.lineno < marks[-1].line or not stamped_before or stamped_before[-1] is marks[-1]:
        return samples
    return min(samples, stamped_before[-1].position)


def _samples_per_step(log: Log, per_counted_step: float) -> float:
    """Some trainers count micro-batches, so the reading nearer to the logged size is taken."""
    logged = log.number("global_batch_size") or 0
    readings = (per_counted_step, per_counted_step * accumulation_steps(log))
    return min(readings, key=lambda size: abs(size - logged))
