"""`pack`: scan, plan, scatter, write."""

from __future__ import annotations

import glob
import math
import shutil
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from mlpack.arrays import offsets_from
from mlpack.errors import MlpackError
from mlpack.files import PathLike, explaining_os_errors
from mlpack.pipeline import record, resume
from mlpack.pipeline.executors import ClusterError, Executor, Progress, open_executor
from mlpack.pipeline.output import OutputFolder, bytes_in, require_space
from mlpack.pipeline.placement import Placement, load_array, load_or_make
from mlpack.pipeline.scan import RowCache, ScanJob, group_into_tasks
from mlpack.pipeline.settings import Settings, parse_memory
from mlpack.pipeline.shuffle import DiskShuffle, MemoryShuffle, Shuffle, buffer_size, fits_in_memory
from mlpack.pipeline.survey import survey_source
from mlpack.pipeline.tasks import BuildJob, scatter_task, write_task
from mlpack.results import PackSummary
from mlpack.seeds import seed_or_fresh
from mlpack.sources.discovery import Source, find_source
from mlpack.sources.manifest import MANIFEST, Manifest, render

_BYTES_A_PADDED_SLOT = 6  # in the TFRecord formats


def pack(
    data: PathLike,
    output: PathLike | None = None,
    *,
    algorithm: str | None = None,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    too_long: str = "error",
    drop_empty: bool = False,
    seed: int | None = None,
    effort: int = 1,
    format: str = "parquet",
    shards: int | None = None,
    split: str | None = None,
    column: str | None = None,
    per_token: Iterable[str] = (),
    per_sequence: Iterable[str] = (),
    workers: int | None = None,
    memory: str | int = "2GB",
    spill_dir: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> PackSummary:
    """Pack `data` into the folder `output`, as `mlpack pack` does. Calling it again resumes or reports the job."""
    settings = Settings(
        algorithm,
        max_length,
        max_per_pack,
        too_long,
        drop_empty,
        effort,
        format,
        shards,
        split,
        column,
        tuple(per_token),
        tuple(per_sequence),
    )
    budget, seed = parse_memory(memory), None if seed is None else seed_or_fresh(seed)
    folder = default_output(data) if output is None else Path(output)
    with explaining_os_errors(folder):
        source = find_source(data, split, exclude=folder)
        request = resume.Request(
            settings, seed, source.fingerprint(), overwrite, Path(spill_dir) if spill_dir else None
        )
        if format == "habana":
            record.require_free_metadata_name(folder)
        with OutputFolder(folder, MANIFEST, source.paths) as target:
            manifest = done = resume.finished_manifest(target, request)
            if manifest is None:
                with open_executor(scheduler, workers, budget, progress) as executor:
                    manifest = _run(source, request, target, executor, budget)
            if format == "habana":
                record.write_habana_metadata(manifest, folder)
    return record.summarise(manifest, source, folder, already_done=done is not None)


def default_output(data: PathLike) -> Path:
    path = Path(data).absolute()
    while not path.exists() and glob.has_magic(path.name):
        path = path.parent
    path = path.resolve() if path.name in ("", "..") else path
    name = Path(path.name.removesuffix(".gz")).stem if path.is_file() else path.name
    return Path(f"{name or 'data'}_packed")


def _run(
    source: Source, request: resume.Request, output: OutputFolder, executor: Executor, memory: int
) -> Manifest:
    settings, local = request.settings, executor.shares_memory
    executor.require_visible([*source.paths, output.work])
    parts = [
        part if local else replace(part, path=str(Path(part.path).absolute()))
        for part in source.parts()
    ]
    seed, spill = resume.begin(output, request)
    cache = RowCache(memory // 8) if local else None
    scan = ScanJob(
        group_into_tasks(parts), settings.tokens, settings.format != "parquet", output.work, cache
    )
    try:
        survey = survey_source(source, settings, scan, executor)
        executor.progress("plan", 0, 1)
        placement = load_or_make(output.work, survey, settings, seed)
        executor.progress("plan", 1, 1)
    except ClusterError:
        raise
    except MlpackError:
        output.clear_work()  # bad input leaves nothing to resume
        raise
    survey = replace(survey, lengths=np.zeros(0), masked=np.zeros(0))  # tasks map the saved copy
    shuffle = _shuffle(
        output.work, spill, placement, survey.content_bytes, len(scan.tasks), executor, memory
    )
    task_ids = survey.first_ids[offsets_from(np.array([len(task) for task in scan.tasks]))].tolist()
    job = BuildJob(
        output.work,
        output.staged,
        scan,
        list(pairwise(task_ids)),
        survey.layout,
        survey.schema,
        placement,
        settings.format,
        settings.too_long == "truncate",
        shuffle,
    )
    _build(job, executor, survey.content_bytes)
    if source.fingerprint() != request.fingerprint:
        raise MlpackError(
            "the source changed while it was being packed",
            "Start again with --overwrite.",
            source.name,
        )
    manifest = record.build_manifest(job, source, request, seed, survey.restored)
    shutil.rmtree(spill, ignore_errors=True)
    output.publish(render(manifest))
    return manifest


def _shuffle(
    work: Path,
    spill: Path,
    placement: Placement,
    content: int,
    tasks: int,
    executor: Executor,
    memory: int,
) -> Shuffle | None:
    if not content:
        return None
    if executor.shares_memory and fits_in_memory(content, memory):
        return MemoryShuffle()
    size = buffer_size(content, memory // executor.workers)
    blocks_a_bucket = max(1, math.floor(size / (content * placement.block_packs / placement.packs)))
    starts = [placement.blocks(shard)[:-1][::blocks_a_bucket] for shard in range(placement.shards)]
    bounds = load_array(work, "offsets")[np.append(np.concatenate(starts), placement.packs)]
    spill.mkdir(parents=True, exist_ok=True)
    executor.require_visible([spill])
    shuffle = DiskShuffle(spill, bounds, tasks, size)
    shuffle.remove_stale()
    return shuffle


def _build(job: BuildJob, executor: Executor, content: int) -> None:
    placement, shuffle = job.placement, job.shuffle
    shards = [
        shard for shard in range(placement.shards) if not job.receipt("write", shard).exists()
    ]
    if not shards:
        return
    needs = {job.staged: _output_bytes(job, content) * len(shards) // placement.shards}
    if isinstance(shuffle, DiskShuffle):
        needs[shuffle.folder] = content - bytes_in(shuffle.folder)
    require_space(
        needs,
        "Free some, or move the spill with --spill-dir; the same command then goes on from here.",
    )
    if shuffle is not None:
        pending = {
            task: stop - start
            for task, (start, stop) in enumerate(job.id_ranges)
            if not (shuffle.has(task) and job.receipt("scatter", task).exists())
        }
        executor.run("scatter", scatter_task, job, pending)
    executor.run(
        "write", write_task, job, {shard: int(np.ptp(placement.blocks(shard))) for shard in shards}
    )


def _output_bytes(job: BuildJob, content: int) -> int:
    placement, ids = job.placement, 12 * job.placement.sequences
    if job.format == "parquet":  # it compresses about as well as the source did
        return ids + min(content, 2 * sum(part.size for task in job.scan.tasks for part in task))
    return ids + placement.packs * placement.max_length * _BYTES_A_PADDED_SLOT
