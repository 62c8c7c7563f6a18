"""A job's life: see whether it is done, claim the output, build, and publish.

Bad input leaves nothing behind. After any other failure, the same command goes on from there.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from mlpack.common.errors import MlpackError, Outage
from mlpack.jobs.engine import resume
from mlpack.jobs.engine.cluster import connected
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.output import Output
from mlpack.jobs.engine.receipts import DamagedWork, load_receipt, sealed
from mlpack.jobs.engine.resume import JobRecord, Request
from mlpack.jobs.engine.stage import Work
from mlpack.storage import write_whole

# Runs the stages, and returns the text of a manifest that lists the staged files.
Build = Callable[[Job], str]


class Finished(NamedTuple):
    manifest: dict[str, Any]
    was_done_before: bool


def run_job(request: Request, build: Build) -> Finished:
    output = Output(request.output, request.manifest_name, request.resources)
    output.require_apart_from(request.source.paths)
    with output.opened():
        if manifest := resume.finished_manifest(output, request):
            return Finished(json.loads(manifest), was_done_before=True)
        record, work = resume.begin(output, request)

        built = work.folder / "built.json"
        earlier = load_receipt(built)
        if earlier is not None and earlier["started"] == record.started:
            try:
                return _publish(earlier["manifest"], output, request, work)
            except DamagedWork:
                built.unlink()
        manifest = _build(build, output, request, record, work)
        write_whole(built, sealed({"started": record.started, "manifest": manifest}))
        return _publish(manifest, output, request, work)


def _build(build: Build, output: Output, request: Request, record: JobRecord, work: Work) -> str:
    try:
        with connected(request.resources.scheduler) as cluster:
            if cluster is not None:
                cluster.require_visible([*request.source.paths, work.folder, work.spill])
            job = Job(
                seed=record.seed,
                started=datetime.fromisoformat(record.started),
                source_version=request.source.version(),
                resources=request.resources,
                work=work,
                cluster=cluster,
            )
            manifest = build(job)
            job.require_intact_arrays()
            return manifest
    except MlpackError as error:
        # The claim of a replacement stays, or the earlier output would pass for its result.
        is_worth_keeping = any(work.receipts.iterdir()) or output.earlier_manifest is not None
        is_bad_input = not isinstance(error, Outage)
        if is_bad_input or not is_worth_keeping:
            shutil.rmtree(work.spill, ignore_errors=True)
            output.release()
        raise


def _publish(manifest: str, output: Output, request: Request, work: Work) -> Finished:
    output.publish(manifest, work.staged, beside=request.wants_only_shards)
    shutil.rmtree(work.spill, ignore_errors=True)
    output.release()
    return Finished(json.loads(manifest), was_done_before=False)
