"""What the logs say of how their runs were set up."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from mlpack.checks.engine.outcome import Outcomes, broken, few, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import for_all_logs, log_names
from mlpack.common.choices import Division
from mlpack.common.errors import brief
from mlpack.common.wording import counted

_MAX_KEYS_SHOWN = 4
_MAX_VALUES_SHOWN = 3


@check("same_hyperparameters")
def same_hyperparameters(results: ResultSet) -> Outcomes:
    runs = results.measured_runs
    if len(runs) < 2:
        return
    logs_by_value: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        refused = run.refused_keys
        for key, value in run.settings.items():
            if key not in refused:
                logs_by_value[key][value].append(run.path)
    differing = {key: values for key, values in logs_by_value.items() if len(values) > 1}
    if not differing:
        yield passed(f"{len(runs)} runs agree on {counted(len(logs_by_value), 'hyperparameter')}")
    elif differing.keys() != {"global_batch_size"} or not _has_rcp_check(results):
        shown = [_describe(key, differing[key]) for key in list(differing)[:_MAX_KEYS_SHOWN]]
        if len(differing) > len(shown):
            shown.append(f"{len(differing) - len(shown)} more differ")
        key, values = next(iter(differing.items()))
        odd = min(values.values(), key=len)[0]
        log = next(run.log for run in runs if run.path == odd)
        yield broken(f"the runs differ: {'; '.join(shown)}", odd, log.all(key)[0].lineno)


def _has_rcp_check(results: ResultSet) -> bool:
    """That check reports batch sizes that differ."""
    return results.has_set_checks and results.division != Division.OPEN


def _describe(key: str, logs_by_value: dict[str, list[Path]]) -> str:
    (usual, most), *others = sorted(logs_by_value.items(), key=lambda item: -len(item[1]))
    odd = [f"{value} in {log_names(paths)}" for value, paths in others[:_MAX_VALUES_SHOWN]]
    majority = f"{usual} in {counted(len(most), 'run')}"
    return f"{brief(key, 60)} is {majority}, but {few(odd, len(others))}"


@check("different_first_files")
def different_first_files(results: ResultSet, *, fewest_runs: float) -> Outcomes:
    logs = [run.log for run in results.measured_runs]
    first_events = [log.all("data_file")[0] for log in logs if log.all("data_file")]
    runs = len(first_events)
    names = {repr(event.logged) for event in first_events}
    if runs < fewest_runs:
        yield skipped(f"fewer than {fewest_runs:g} logs say which data_file they open")
    elif len(names) == 1:
        yield broken(f"all {runs} runs open the same data_file first, {brief(names.pop())}")
    else:
        yield passed(f"{runs} runs open {len(names)} different files first")


@check("no_packing")
def no_packing(results: ResultSet) -> Outcomes:
    faults = []
    for log in results.logs:
        if log.packing_sign is not None:
            line, text = log.packing_sign
            message = f"{text!r} is a sign of packing, and this benchmark's reference does not pack"
            faults.append(broken(message, log.path, line))
    return for_all_logs(results, faults, "there is no sign of packing")
