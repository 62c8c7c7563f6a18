"""One run that is handed in twice, in a result set or across them."""

from __future__ import annotations

from pathlib import Path

from mlpack.checks.engine.outcome import Outcomes, broken, counted, few, or_else, passed
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.reuse import Entry, Reuse
from mlpack.checks.submission.rules.outcomes import for_all_logs, needs_whole_set
from mlpack.checks.submission.run import Run
from mlpack.errors import brief

_MAX_FIELDS_NAMED = 4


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


def _whole_run_of(run: Run, results: ResultSet) -> Path | None:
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


def _difference(entry: Entry, other: Entry) -> str | None:
    """None where the rules allow the same logs in both places."""
    names = dict.fromkeys([*entry.description, *other.description])
    names.pop("status", None)  # a system in preview becomes available, and the words have changed
    fields = [name for name in names if entry.description.get(name) != other.description.get(name)]
    listed = few((brief(name, 40) for name in fields[:_MAX_FIELDS_NAMED]), len(fields))
    differing = f"whose description differs in {listed}"
    if entry.organisation != other.organisation and (fields or entry.ruleset == other.ruleset):
        return "under another organisation"
    if entry.ruleset != other.ruleset:
        # Logs of an earlier round may be handed in again, if the description is identical.
        return f"of another round, {differing}" if fields else None
    if fields:
        return f"under another system, {differing}"
    return "under another system" if entry.system != other.system else None
