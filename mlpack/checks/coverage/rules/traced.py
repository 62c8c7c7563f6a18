"""`coverage.*`: each sample exactly once per epoch. These checks are exact, not statistical."""

from __future__ import annotations

from mlpack.checks.coverage.epoch_walk import Missing
from mlpack.checks.coverage.epochs import MAX_DROPPED_STEPS
from mlpack.checks.coverage.evaluation import Evaluation
from mlpack.checks.coverage.occurrences import Occurrence, Occurrences
from mlpack.checks.coverage.repeat_advice import explain
from mlpack.checks.coverage.repeats import Repeats
from mlpack.checks.coverage.tally import CoverageTally
from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, few, passed, skipped, warned
from mlpack.checks.engine.registry import Aspect, check
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.outcomes import each_run
from mlpack.checks.runs.run import TracedRun
from mlpack.common.wording import counted

_GIVE_SIZE = "give --samples, --source or --packed"
_MAX_FAULTS_SHOWN = 3


@check("no_repeats")
def no_repeats(experiment: Experiment) -> Outcomes:
    def judge(run: TracedRun) -> Outcome:
        if run.tally.repeats:
            return _listing(_describe_all_repeats(run.tally))
        if run.tally.padding_assumed:
            return skipped(
                "the last steps repeat samples, which is allowed only at the end of an epoch: "
                f"{_GIVE_SIZE}"
            )
        epochs = counted(run.tally.epochs, "epoch")
        if run.tally.epochs_unlabelled:
            return warned(
                f"the epoch column has one value, but the run goes through the data in {epochs}, "
                "as when a loader repeats by itself. Within those, no sample is repeated. "
                "Record each sample's own epoch, or leave the column out"
            )
        unit = "piece of a document" if run.tally.has_pieces else "sample"
        return passed(f"no {unit} is repeated in {counted(run.rows, 'row')} over {epochs}")

    return each_run(experiment, judge)


@check("none_missing", rests_on=("no_repeats",))
def none_missing(experiment: Experiment, *, droppable_steps: float) -> Outcomes:
    def judge(run: TracedRun) -> Outcome:
        size = run.data_size
        tally = run.tally
        faults = _describe_absent_epochs(tally)
        faults += [
            _describe_missing(missing)
            for missing in tally.missing
            if missing.steps_worth >= droppable_steps
        ]
        if faults:
            return _listing(faults)
        if tally.short_tail is not None and tally.short_tail.steps_worth >= droppable_steps:
            return warned(
                f"the last {_describe_missing(tally.short_tail)}. "
                "If the run finished that epoch, this is a fault: give --epochs"
            )
        if size is not None:
            return passed(
                f"no finished epoch misses a sample; the run saw {tally.seen:,} of {size:,}"
            )
        unknown = skipped(f"the size of the data set is unknown: {_GIVE_SIZE}")
        if tally.declared is None or droppable_steps:
            return unknown
        return _against_other_runs(run, experiment) or unknown

    return each_run(experiment, judge)


def _describe_absent_epochs(tally: CoverageTally) -> list[str]:
    declared = tally.declared
    if declared is None or declared.traced is None or declared.traced >= declared.epochs:
        return []
    epochs = counted(declared.epochs, "finished epoch")
    return [f"--epochs declares {epochs}, but the trace holds only {declared.traced:,}"]


def _against_other_runs(run: TracedRun, experiment: Experiment) -> Outcome | None:
    """Runs that each finished an epoch saw the same samples, however many those are."""
    fullest = max(experiment.runs, key=lambda other: other.tally.seen)
    if run.tally.seen < fullest.tally.seen:
        return broken(
            f"it is declared finished, but saw {run.tally.seen:,} samples "
            f"where {fullest.path} saw {fullest.tally.seen:,}"
        )
    declarations = [other.tally.declared for other in experiment.runs]
    if len({declared.fingerprint for declared in declarations if declared}) > 1:
        return warned(
            "the runs are declared finished, but did not see the same samples. Either each drops "
            f"some, as with drop_last, or their ids differ: {_GIVE_SIZE}"
        )
    return None


@check("known_ids")
def known_ids(experiment: Experiment) -> Outcomes:
    size = experiment.population.size

    def judge(run: TracedRun) -> Outcome:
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


def _judge_packs(run: TracedRun) -> Outcome:
    if run.pack_mismatches is not None:
        faults = {
            "came in packs that are not real, whole ones": run.pack_mismatches.not_whole,
            "traced with another length than in the packed data": run.pack_mismatches.other_length,
        }
        for fault, rows in faults.items():
            if rows.total:
                return broken(f"{counted(rows.total, 'sample')} {fault}: {_examples(rows)}")
    return passed("every traced pack is a real pack, whole")


@check("unbroken_steps", aspect=Aspect.STEPS)
def unbroken_steps(experiment: Experiment) -> Outcomes:
    def judge(run: TracedRun) -> Outcome:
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


@check("all_ranks", aspect=Aspect.STEPS, rests_on=("none_missing",))
def all_ranks(experiment: Experiment) -> Outcomes:
    for run in experiment.runs:
        if run.ranks.absent:
            absent = few(run.ranks.absent, run.ranks.absent_count)
            message = (
                f"the trace has ranks up to {run.ranks.highest:,}, but not {absent}. Either their "
                "rows are missing, or `rank` is not the data-parallel rank, counted from 0"
            )
            yield broken(message, run.path)
        elif run.ranks.highest:
            yield passed(f"the trace has all ranks from 0 to {run.ranks.highest:,}", run.path)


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
    faults = _describe_all_repeats(tally)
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


def _describe_all_repeats(tally: CoverageTally) -> list[str]:
    """The advice is long, so each cause is explained once."""
    faults = []
    explained = set()
    for repeats in tally.repeats:
        fault = _describe_repeats(repeats)
        if type(repeats.cause) not in explained:
            explained.add(type(repeats.cause))
            fault += f". {explain(repeats.cause)}"
        faults.append(fault)
    return faults


def _describe_repeats(repeats: Repeats) -> str:
    examples = [
        f"{again.sample} ({_place(before)}, again at {_place(again)})"
        for before, again in repeats.examples
    ]
    return (
        f"epoch {repeats.epoch}: {counted(repeats.samples, 'sample')} repeated: "
        f"{few(examples, repeats.extra_rows)}"
    )


def _describe_missing(missing: Missing) -> str:
    message = (
        f"epoch {missing.epoch} (steps {missing.first_step} to {missing.last_step}) "
        f"ended with {counted(missing.samples, 'sample')} missing"
    )
    if missing.examples:
        message += f": {few(missing.examples, missing.samples)}"
    if missing.steps_worth < 1:
        message += ". That is less than a step, as when a loader drops the last batch (drop_last)"
    elif missing.steps_worth < MAX_DROPPED_STEPS:
        message += ". That is a few steps, as when each worker drops its last batch (drop_last)"
    else:
        return f"{message}. Usually a rank is not traced, or shards are skipped or filtered"
    return f"{message}. Keep the last batch: it may be short, padded, or mixed with the next epoch"


def _describe_unknown_ids(tally: CoverageTally, size: int | None) -> str | None:
    if size is not None and tally.seen > size:
        return f"it has {tally.seen:,} distinct ids, but the data set has {size:,} samples"
    if tally.strangers is not None:
        ids = counted(tally.strangers.ids, "id")
        return f"{ids} not in the data set: {_examples(tally.strangers.rows)}"
    return None


def _examples(rows: Occurrences) -> str:
    return few((f"{row.sample} ({_place(row)})" for row in rows.examples), rows.total)


def _place(row: Occurrence) -> str:
    return f"step {row.step}" if row.rank is None else f"step {row.step} rank {row.rank}"
