"""`coverage.*`: each sample exactly once per epoch. These checks are exact, not statistical."""

from __future__ import annotations

from mlpack.checks.rules.for_runs import each_run
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, counted, few, passed, skipped
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.evaluation import Evaluation
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.repeats import Repeats, Replay, SharedShard
from mlpack.evidence.runs.run import Run
from mlpack.evidence.runs.sightings import Sighting, Sightings
from mlpack.evidence.runs.tally import Missing, Tally

_GIVE_SIZE = "give --samples or --packed"
_MAX_FAULTS_SHOWN = 3


@check("no_repeats")
def no_repeats(experiment: Experiment) -> Outcomes:
    def judge(run: Run) -> Outcome:
        if run.tally.repeats:
            return _listing([_describe_repeats(repeats) for repeats in run.tally.repeats])
        if run.tally.padding_assumed:
            return skipped(
                "the last steps repeat samples, which is allowed only at the end of an epoch: "
                f"{_GIVE_SIZE}"
            )
        rows = counted(run.rows, "row")
        return passed(f"no sample is repeated in {rows} over {counted(run.tally.epochs, 'epoch')}")

    return each_run(experiment, judge)


@check("none_missing")
def none_missing(experiment: Experiment, *, droppable_steps: float) -> Outcomes:
    size = experiment.population.size

    def judge(run: Run) -> Outcome:
        faults = [
            _describe_missing(missing)
            for missing in run.tally.missing
            if missing.steps_worth >= droppable_steps
        ]
        if faults:
            return _listing(faults)
        if size is None:
            return skipped(f"the size of the data set is unknown: {_GIVE_SIZE}")
        seen = run.tally.seen
        return passed(f"no finished epoch misses a sample; the run saw {seen:,} of {size:,}")

    return each_run(experiment, judge)


@check("known_ids")
def known_ids(experiment: Experiment) -> Outcomes:
    size = experiment.population.size

    def judge(run: Run) -> Outcome:
        if fault := _describe_unknown_ids(run.tally, size):
            return broken(fault)
        if run.tally.ids_checked:
            return passed("every id belongs to the data set")
        if size is None:
            return skipped(f"the data set is unknown: {_GIVE_SIZE}")
        return skipped(
            "the ids are sparse or names, so a stranger would show only in a whole epoch: "
            "trace places in the data set"
        )

    return each_run(experiment, judge)


@check("whole_packs")
def whole_packs(experiment: Experiment) -> Outcomes:
    if experiment.population.packs is not None:
        yield from each_run(experiment, _judge_packs)


def _judge_packs(run: Run) -> Outcome:
    if run.pack_mismatches is not None:
        faults = {
            "came in packs that are not real, whole ones": run.pack_mismatches.not_whole,
            "traced with another length than in the packed data": run.pack_mismatches.other_length,
        }
        for fault, rows in faults.items():
            if rows.total:
                return broken(f"{counted(rows.total, 'sample')} {fault}: {_examples(rows)}")
    return passed("every traced pack is a real pack, whole")


@check("unbroken_steps")
def unbroken_steps(experiment: Experiment) -> Outcomes:
    def judge(run: Run) -> Outcome:
        if run.step_gap is None:
            return passed("the trace has every step")
        jump = f"from step {run.step_gap.before} to step {run.step_gap.after}"
        if run.step_gap.is_stride:
            stride = run.step_gap.after - run.step_gap.before
            return broken(
                f"the steps go up by {stride:,} at a time, first {jump}. Either only one step in "
                f"{stride:,} was recorded, or `step` counts samples or micro-batches"
            )
        return broken(f"the trace jumps {jump}, so part of the run is not in it")

    return each_run(experiment, judge)


@check("separate_epochs")
def separate_epochs(experiment: Experiment) -> Outcomes:
    for run in experiment.runs:
        epochs = run.tally.index_epochs or 1
        if epochs > 1:
            message = (
                f"Megatron shuffles these {epochs:,} epochs together (all but perhaps the last), "
                "so a document may come again before another has come once. They are judged as "
                f"one block, in which a document may come {epochs:,} times"
            )
            yield broken(message, run.path)


@check("whole_evaluation")
def whole_evaluation(evaluation: Evaluation) -> Outcomes:
    """Unlike a training run, an evaluation may not stop early."""
    tally = evaluation.tally
    size = evaluation.size or tally.seen
    faults = [_describe_repeats(repeats) for repeats in tally.repeats]
    faults += [_describe_missing(missing) for missing in tally.missing]
    if unknown := _describe_unknown_ids(tally, evaluation.size):
        faults.append(unknown)
    if evaluation.seen_in_last < size:
        faults.append(f"the last evaluation saw {evaluation.seen_in_last:,} of {size:,} samples")
    if faults:
        yield _listing(faults)
    elif evaluation.size is None:
        yield skipped("the size of the evaluation set is unknown: give --eval-samples")
    else:
        yield passed(f"each evaluation saw all {size:,} samples once")


def _listing(faults: list[str]) -> Outcome:
    shown = faults[:_MAX_FAULTS_SHOWN]
    if len(faults) > len(shown):
        shown.append("and more in later epochs")
    return broken("; ".join(shown))


def _describe_repeats(repeats: Repeats) -> str:
    examples = [
        f"{again.sample} ({_place(before)}, again at {_place(again)})"
        for before, again in repeats.examples
    ]
    message = (
        f"epoch {repeats.epoch}: {counted(repeats.samples, 'sample')} repeated: "
        f"{few(examples, repeats.extra_rows)}"
    )
    match repeats.cause:
        case SharedShard(rank, other_rank):
            message += (
                f". Ranks {rank} and {other_rank} read the same data: "
                "shard it by data-parallel rank"
            )
        case Replay(first_step, last_step):
            message += (
                f". Steps {first_step} to {last_step} were replayed, "
                "as after a restart that does not restore the loader or trim the trace"
            )
    return message


def _describe_missing(missing: Missing) -> str:
    message = (
        f"epoch {missing.epoch} (steps {missing.first_step} to {missing.last_step}) "
        f"ended with {counted(missing.samples, 'sample')} missing"
    )
    if missing.examples:
        message += f": {few(missing.examples, missing.samples)}"
    if missing.steps_worth < 1:
        message += ". That is less than a step, as when a loader drops the last batch (drop_last)"
    return message


def _describe_unknown_ids(tally: Tally, size: int | None) -> str | None:
    if size is not None and tally.seen > size:
        return f"it has {tally.seen:,} distinct ids, but the data set has {size:,} samples"
    if tally.strangers is not None:
        ids = counted(tally.strangers.ids, "id")
        return f"{ids} not in the data set: {_examples(tally.strangers.rows)}"
    return None


def _examples(rows: Sightings) -> str:
    return few((f"{row.sample} ({_place(row)})" for row in rows.examples), rows.total)


def _place(row: Sighting) -> str:
    return f"step {row.step}" if row.rank is None else f"step {row.step} rank {row.rank}"
