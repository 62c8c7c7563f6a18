"""Run the scan and the survey, so that cutting a file changes neither a result nor an error."""

from __future__ import annotations

from dataclasses import replace

from mlpack.errors import MlpackError
from mlpack.formats.part import uncut
from mlpack.pipeline.cut_files import PartsDisagree
from mlpack.pipeline.executors import Executor
from mlpack.pipeline.scan import Scan, SourceChanged
from mlpack.pipeline.survey import Survey, survey_source
from mlpack.pipeline.tasks import group_into_tasks
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source


def scan_and_survey(
    source: Source, options: PackOptions, scan: Scan, executor: Executor
) -> tuple[Scan, Survey]:
    """The scan that is returned is another if the files had to be read whole."""
    if not source.has_tokens:
        return scan, survey_source(source, options, scan)
    suspect = _run(scan, executor)
    if suspect is None:
        try:
            return scan, survey_source(source, options, scan)
        except PartsDisagree as disagreement:
            suspect = disagreement.path

    # Read whole, the file either shows where its fault is, or that the fault was in the cut.
    whole = uncut([part for part in scan.parts if part.path == suspect])
    _run(replace(scan, tasks=[whole], folder=None, cache=None), executor)
    if scan.cache is not None:
        scan.cache.clear()
    scan = replace(scan, tasks=group_into_tasks(uncut(scan.parts)))
    return scan_and_survey(source, options, scan, executor)


def _run(scan: Scan, executor: Executor) -> str | None:
    """Returns the file that failed, if it was cut. Any other failure is raised."""
    try:
        executor.run("scan", scan.run, scan.pending_bytes())
    except MlpackError as error:
        was_cut = any(part.is_cut and part.path == error.path for part in scan.parts)
        if not was_cut or isinstance(error, SourceChanged):
            raise
        return error.path
    return None
