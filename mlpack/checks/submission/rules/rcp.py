"""`rcp.*`: the official check against the reference convergence points."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.official.rejections import rejections_of
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import needs_whole_set, unless_bypassed
from mlpack.checks.submission.side_files import BERT_TRAIN_SAMPLES, RCP_BYPASS, SCALING_FILE


@check("convergence", official=True)
@needs_whole_set
def not_faster_than_reference(results: ResultSet) -> Outcomes:
    convergence = results.convergence
    if convergence is None:
        return
    rejections = rejections_of(results)
    message = convergence.message
    if results.benchmark == "bert" and results.has_switch(BERT_TRAIN_SAMPLES):
        message += f" (counted by train_samples, as {BERT_TRAIN_SAMPLES} asks)"
    if convergence.comparison and not convergence.ok and results.stored_scaling.is_stored:
        message += f". The set ships a {SCALING_FILE}{_factor(results)}, which this check ignores"
    has_too_few_runs = len(results.runs) <= 2 * results.allowance and rejections.run_count
    is_reported = has_too_few_runs or (
        convergence.unconverged and results.lost_runs > results.allowance
    )
    if convergence.ok:
        yield passed(message)
    elif is_reported:
        yield skipped("there are too few runs that count to judge their convergence")
    elif not convergence.logs_at_fault:
        yield skipped(message).rejected_if(rejections.convergence)
    elif convergence.bypassable:
        fault = unless_bypassed(results, broken(message), RCP_BYPASS)
        yield fault.rejected_if(rejections.convergence)
    else:
        yield broken(message).rejected_if(rejections.convergence)


def _factor(results: ResultSet) -> str:
    factor = results.stored_scaling.factor
    return "" if factor is None else f" of {factor:.6g}"
