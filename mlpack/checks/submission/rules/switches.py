"""Whatever changes how the official checks judge a result set."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.official.rejections import fails_by_werror, rejections_of
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import log_names
from mlpack.checks.submission.side_files import BERT_TRAIN_SAMPLES, BYPASSES, WARNINGS_AS_ERRORS


@check("bypasses", official=True)
def no_bypass(results: ResultSet) -> Outcomes:
    name = results.folder_name
    for switch in results.switches:
        if switch.name in BYPASSES:
            message = f"{switch.name} is set for {name}, so the committee must review that check"
            if not switch.is_official:
                message += (
                    ". Today's official checker reads it only with hyphens and, in a set's or a "
                    "system's folder, only if no line break follows it"
                )
            yield broken(message, switch.path, switch.line).rejected_if(switch.stops_the_checker)
        elif switch.name == BERT_TRAIN_SAMPLES and switch.path and results.benchmark == "bert":
            message = f"{switch.name} is set, so convergence is counted by train_samples"
            yield broken(message, switch.path, switch.line).rejected_if(switch.stops_the_checker)
        elif switch.name == WARNINGS_AS_ERRORS:
            repeating = [run.path for run in results.runs if fails_by_werror(results, run)]
            if repeating:
                message = (
                    f"{switch.name} is set, so the official checker refuses the logs of {name} "
                    f"that repeat a key: {log_names(repeating)}"
                )
                fault = broken(message, switch.path, switch.line)
                yield fault.rejected_if(rejections_of(results).too_many_faults)
    if results.custom_points is not None and results.uses_custom_points:
        yield broken(
            f"convergence is judged by the custom RCPs in {results.custom_points.path}, "
            "so the committee must review that check"
        )
