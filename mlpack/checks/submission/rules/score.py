"""A result set's scores: its time, and its energy."""

from __future__ import annotations

from mlpack.checks.engine.outcome import (
    Outcomes,
    broken,
    few,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.rejections import rejections_of
from mlpack.checks.submission.power import Power
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import needs_whole_set
from mlpack.checks.submission.side_files import SCALING_FILE

_MAX_RUNS_NAMED = 5


@check("score")
@needs_whole_set
def score(results: ResultSet) -> Outcomes:
    path = results.location.folder / SCALING_FILE
    stored = results.stored_scaling
    if stored.factor is None:
        yield broken('it must be JSON like {"scaling_factor": 1.02}', path)
        return
    if results.minutes is None:
        yield from _no_score(results)
        return
    figure = f"the score is {results.minutes:.3f} minutes"
    if results.scaling != 1:
        figure += f", scaled by {results.scaling:.4f}"
    if not results.scaling_differs:
        yield passed(figure)
    elif stored.is_stored:
        message = (
            f"{SCALING_FILE} is stale, and is ignored: it says {stored.factor:.6g}, where the RCP "
            f"check gives {results.required_scaling:.6g}; {figure}"
        )
        yield warned(message, path)
    else:
        yield warned(
            f"{figure}, but the RCP check scales it by {results.required_scaling:.4f}, "
            f"and there is no {SCALING_FILE}"
        )


def _no_score(results: ResultSet) -> Outcomes:
    lacks_runs = len(results.runs) < (mlperf.required_runs(results.benchmark) or 0)
    if lacks_runs or results.failed_runs > results.allowance:  # other rules say why
        yield skipped("there are too few runs that count for a score")
    else:
        yield broken("there is no score: too few runs comply and have a start and a stop")


@check("power_files", official=True)
@needs_whole_set
def power_files(results: ResultSet) -> Outcomes:
    if results.power is None:
        return
    success = "every run has the same number of power files"
    if results.energy_joules is not None:
        success += f"; the energy score is {results.energy_joules:,.0f} joules"
    yield from or_else(_power_faults(results, results.power), passed(success, results.power.folder))


def _power_faults(results: ResultSet, power: Power) -> Outcomes:
    rejections = rejections_of(results)
    is_rejected = rejections.too_many_faults or rejections.power
    if power.incomplete_runs:
        message = (
            f"the power files of {_named(power.incomplete_runs)} are missing, "
            "or differ in number from the other runs'"
        )
        noncompliant = [run.path.stem for run in results.runs if not run.is_compliant]
        is_too_many = len({*power.incomplete_runs, *noncompliant}) > results.allowance
        judge = broken if is_too_many else warned
        yield judge(message, power.folder).rejected_if(is_rejected)
    if power.misnumbered_runs:
        message = (
            f"the power files of {_named(power.misnumbered_runs)} are not numbered "
            "from node_0 and sw_0 without a gap"
        )
        yield warned(message, power.folder).rejected_if(is_rejected)
    readings = [power.runs[run.path.stem] for run in results.runs if run.is_compliant]
    unusable = [each.unusable for each in readings if each and each.unusable]
    if unusable:
        message = (
            f"{unusable[0].cause}, so there is no energy score "
            f"({len(unusable)} of {len(readings)} runs have such a file)"
        )
        yield warned(message, unusable[0].path, unusable[0].line)


def _named(runs: list[str]) -> str:
    return few(runs[:_MAX_RUNS_NAMED], len(runs))
