"""What a submission's logs show of packing, and whether their batch size counts samples."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from mlpack.checks.rules.batch import COMMITTEE_FACTOR, claim_of_two
from mlpack.checks.rules.logs import evaluation_marks, for_all_logs
from mlpack.checks.rules.outcome import Outcomes, broken, passed, skipped, warned
from mlpack.checks.rules.registry import check
from mlpack.submission.convergence import select_point
from mlpack.submission.events import Event, Log, as_number
from mlpack.submission.result_set import ResultSet

_SCHEDULE = {
    "warm-up": ("opt_learning_rate_warmup_steps", "num_warmup_steps"),
    "decay": ("opt_learning_rate_training_steps",),
}


@dataclass(frozen=True)
class Declared:
    """A result set, with what `--packed` measured if that was given."""

    results: ResultSet
    ratio: float | None = None
    algorithm: str | None = None
    max_per_pack: int | None = None


@dataclass(frozen=True)
class _Progress:
    samples: float
    steps: float
    line: int

    def per_step(self, log: Log) -> float:
        """Some trainers count micro-batches, so with accumulation the reading nearer to the logged size is taken."""
        plain, logged = self.samples / self.steps, log.number("global_batch_size") or 0
        return min(
            plain,
            plain * max(log.number("gradient_accumulation_steps") or 1, 1),
            key=lambda size: abs(size - logged),
        )


@check("samples_per_step")
def samples_per_step(declared: Declared, *, tolerance: float, slack_steps: float) -> Outcomes:
    results, found, measured = declared.results, [], []
    for log in results.logs:
        if (progress := _progress(log)) is None or not (logged := log.number("global_batch_size")):
            continue
        size = progress.per_step(log)
        measured.append(size)
        if abs(logged / size - 1) > tolerance + slack_steps / progress.steps:
            figure = f"{progress.samples:,.0f} samples in {progress.steps:,.0f} steps are {size:,.1f} a step"
            message = (
                f"{figure}, but global_batch_size is {logged:,.10g}; "
                f"the limit is {tolerance:.0%}. {_consequences(results, log, size)}"
            )
            found.append(broken(message, log.path, progress.line))
    if found or measured:
        yield from found or [
            passed(
                f"samples over steps give {median(measured):,.1f}, against a logged {results.batch_size or 0:,.10g}"
            )
        ]
    elif results.logs:
        yield skipped("no log counts both its samples and its steps: log the step in tracked_stats")


@check("implied_factor")
def implied_factor(declared: Declared, *, tolerance: float, most_per_pack: float) -> Outcomes:
    results = declared.results
    if (basis := _rows_per_step(results)) is None:
        yield from [
            skipped(
                "the factor needs global_batch_size, d_batch_size and the system's accelerators"
            )
        ][: len(results.logs)]
        return
    log, rows = basis
    factor, cap = (
        (log.number("global_batch_size") or 0) / rows,
        declared.max_per_pack or most_per_pack,
    )
    figure = f"the logs declare {factor:.3f} samples a row ({rows:,.0f} rows a step)"
    counted = [progress.per_step(one) for one in results.logs if (progress := _progress(one))]
    figure += (
        f", and samples over steps give {median(counted) / rows:.3f}"
        if counted
        else ", which no step count confirms"
    )
    is_one, is_two = (abs(factor / value - 1) <= tolerance for value in (1, COMMITTEE_FACTOR))
    if factor > cap * (1 + 1e-9) and declared.max_per_pack != 0:
        yield broken(f"{figure}; a pack holds at most {cap:g}")
    elif declared.ratio and abs(factor / declared.ratio - 1) > tolerance:
        # A device batch may be logged in samples already, which only a step count can show.
        judge = warned if is_one and counted else broken
        yield judge(
            f"{figure}, but the packed data holds {declared.ratio:.3f}; the limit is {tolerance:.0%}. "
            f"{_consequences(results, log, rows * declared.ratio)}"
        )
    elif is_one or is_two or declared.ratio:
        yield passed(figure + ". A factor of 1 does not prove that the data is unpacked" * is_one)
    else:
        yield warned(
            f"{figure}; the committee's practice covers only 2. Give --packed to hold it against the data"
        )


@check("logged_factor_of_two")
def logged_factor_of_two(declared: Declared, *, tolerance: float) -> Outcomes:
    if (basis := _rows_per_step(declared.results)) is not None:
        yield from claim_of_two(
            (basis[0].number("global_batch_size") or 0) / basis[1], declared.algorithm, tolerance
        )


@check("no_packing")
def no_packing(declared: Declared) -> Outcomes:
    signs = [(log.path, log.packing_sign) for log in declared.results.logs if log.packing_sign]
    found = (
        broken(
            f"{text!r} is a sign of packing, and this benchmark's reference does not pack",
            path,
            line,
        )
        for path, (line, text) in signs
    )
    yield from for_all_logs(found, declared.results, "there is no sign of packing")


def _rows_per_step(results: ResultSet) -> tuple[Log, float] | None:
    accelerators = results.system and results.system.accelerators
    for log in results.logs:
        device, size = log.number("d_batch_size"), log.number("global_batch_size")
        if accelerators and device and size and min(device, size) > 0:
            return log, device * max(
                log.number("gradient_accumulation_steps") or 1, 1
            ) * accelerators
    return None


def _progress(log: Log) -> _Progress | None:
    marks = evaluation_marks(log)
    for event in reversed(log.events) if marks else ():
        if (steps := _step_of(event)) is None:
            continue
        fields = (event.logged if isinstance(event.logged, dict) else {}) | event.metadata
        samples = as_number(fields.get("epoch_num"))
        if samples is None and event.key == "tracked_stats" and event.lineno > marks[-1][1]:
            samples = marks[-1][
                0
            ]  # the closing statistics, after the evaluation that ended the run
        if (
            samples is not None and samples >= marks[-1][0] / 2
        ):  # not a count of epochs, or of something else
            return _Progress(samples, steps, event.lineno)
    return None


def _step_of(event: Event) -> float | None:
    step = event.metadata.get("step", event.metadata.get("step_num"))
    step = as_number(
        step[-1] if isinstance(step, list) and step else step
    )  # NVIDIA logs (epoch, step)
    return step if step and step >= 1 else None


def _consequences(results: ResultSet, log: Log, size: float) -> str:
    point = select_point(results.ruleset, results.benchmark or "", round(size))
    spans = []
    for name, keys in _SCHEDULE.items():
        if (
            steps := next((found for key in keys if (found := log.number(key)) is not None), None)
        ) is not None:
            spans.append(f"{name} takes {steps * size:,.0f} samples")
    return "; ".join(
        [f"A batch size of {size:,.0f} selects {point.name if point else 'no RCP'}", *spans]
    )
