"""One run that is handed in twice, in a result set or across them."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from mlpack.checks.engine.outcome import Outcomes, broken, few, or_else, passed
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.official.requirements import show
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.reuse import Filing, Reuse
from mlpack.checks.submission.rules.outcomes import for_all_logs, log_names, needs_whole_set
from mlpack.common.errors import brief
from mlpack.common.wording import counted

_MAX_FIELDS_NAMED = 3


@check("different_runs")
@needs_whole_set
def different_runs(results: ResultSet) -> Outcomes:
    first_paths: dict[bytes | None, Path] = {}
    faults = []
    for run in results.runs:
        first = first_paths.setdefault(run.fingerprint, run.path)
        if run.fingerprint and first != run.path:
            faults.append(broken(f"this is the same run as {first.name}", run.path))
        elif whole := _whole_run_of(run, results):
            faults.append(broken(f"this is the first part of the run in {whole.name}", run.path))
    return for_all_logs(results, faults, "no run is handed in twice")


@check("different_curves")
@needs_whole_set
def different_curves(results: ResultSet) -> Outcomes:
    by_curve = defaultdict(list)
    for run in results.measured_runs:
        if run.curve is not None:
            by_curve[run.curve].append(run)
    faults = []
    for first, *others in by_curve.values():
        copies = [run.path for run in others if not _is_reported(run, first)]
        if copies:
            message = (
                f"{log_names(copies)} and {first.path.name} log the same result at every "
                f"evaluation, to the last digit ({len(copies) + 1} of {len(results.runs)} runs). "
                "Either they are copies of one run with new times, or the seed changes nothing"
            )
            faults.append(broken(message, copies[0]))
    if by_curve:
        yield from or_else(faults, passed("each run has a curve of its own"))


def _is_reported(run: LogRun, other: LogRun) -> bool:
    """The rules on plain copies and on seeds have named the cause."""
    seed = run.log.number("seed")
    has_same_seed = seed is not None and seed == other.log.number("seed")
    return has_same_seed or run.fingerprint == other.fingerprint


def _whole_run_of(run: LogRun, results: ResultSet) -> Path | None:
    """For a run that is cut short. A start alone may be that of two runs."""
    if run.loss is None or run.loss.kind != "unfinished":
        return None
    part = run.timeline
    for other in results.measured_runs:
        if len(part) > 1 and other.timeline[: len(part)] == part:
            return other.path
    return None


@check("runs_of_one_system")
def runs_of_one_system(reuse: Reuse) -> Outcomes:
    if not reuse.sets_compared:
        return
    faults = []
    for other, runs in reuse.matches:
        difference = _difference(reuse.entry, other)
        if difference:
            shared = f"{runs} of its {counted(reuse.runs, 'log')}"
            faults.append(broken(f"{shared} are the same runs as in {other.folder}, {difference}"))
    yield from or_else(faults, passed("no run was handed in for another system before it"))


def _difference(entry: Filing, other: Filing) -> str | None:
    """None where the rules allow the same logs in both places."""
    names = dict.fromkeys([*entry.description, *other.description])
    names.pop("status", None)  # a system in preview becomes available, and the words have changed
    fields = [name for name in names if entry.description.get(name) != other.description.get(name)]
    listed = few((_both(name, entry, other) for name in fields[:_MAX_FIELDS_NAMED]), len(fields))
    differing = f"whose description differs in {listed}"
    if entry.organisation != other.organisation and (fields or entry.ruleset == other.ruleset):
        return "under another organisation"
    if entry.ruleset != other.ruleset:
        # Logs of an earlier round may be handed in again, if the description is identical.
        return f"of another round, {differing}. It must match exactly" if fields else None
    if fields:
        return f"under another system, {differing}"
    return "under another system" if entry.system != other.system else None


def _both(name: str, entry: Filing, other: Filing) -> str:
    here = show(entry.description.get(name))
    there = show(other.description.get(name))
    return f"{brief(name, 40)} ({here} here, {there} there)"
