"""`pack`: from any supported data to a folder of packs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from mlpack.common.errors import Outage
from mlpack.common.results import PackSummary
from mlpack.formats.packed.registry import format_named
from mlpack.jobs.engine.driver import run_job
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Progress, Resources
from mlpack.jobs.engine.resume import Request
from mlpack.jobs.engine.shuffle import Shuffle
from mlpack.jobs.engine.sources import open_source, output_for
from mlpack.jobs.pack import summaries
from mlpack.jobs.pack.limits import require_valid_options
from mlpack.jobs.pack.placement import Placement, place
from mlpack.jobs.pack.scan import Scan, scan
from mlpack.jobs.pack.scatter import scatter, shuffle_for
from mlpack.jobs.pack.write import write_shards
from mlpack.sources import in_memory
from mlpack.sources.folders.kinds import Tokens
from mlpack.sources.in_memory import Table
from mlpack.sources.manifest import Manifest
from mlpack.sources.options import PackOptions, as_names
from mlpack.sources.source import Source
from mlpack.sources.stored_json import from_json
from mlpack.storage import PathLike, explaining_os_errors, is_path, snapshot


def pack(
    data: PathLike | Table,
    output: PathLike | None = None,
    *,
    algorithm: str | None = None,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    too_long: str = "error",
    drop_empty: bool = False,
    drop_untrained: bool = False,
    seed: int | None = None,
    effort: int = 1,
    multiple_of: int = 1,
    format: str = "parquet",
    shards: int | None = None,
    split: str | None = None,
    column: str | None = None,
    per_token: Iterable[str] = (),
    per_sequence: Iterable[str] = (),
    whole_documents: bool = False,
    not_packed: bool = False,
    pad_token: int | None = None,
    padding_as_is: bool = False,
    workers: int | None = None,
    memory: str | int = "2GB",
    spill_dir: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    files_as_is: bool = False,
    progress: Progress | None = None,
) -> PackSummary:
    """Pack `data` into the folder `output`, as `mlpack pack` does.

    Both may be fsspec URLs, and `data` a Hugging Face `Dataset` or an Arrow table. Calling it again
    resumes an unfinished job, and only reports a finished one.
    """
    options = PackOptions(
        algorithm=algorithm,
        max_length=max_length,
        max_per_pack=max_per_pack,
        too_long=too_long,
        drop_empty=drop_empty,
        drop_untrained=drop_untrained,
        effort=effort,
        multiple_of=multiple_of,
        format=format,
        shards=shards,
        split=split,
        column=column,
        per_token=as_names(per_token),
        per_sequence=as_names(per_sequence),
        whole_documents=whole_documents,
        not_packed=not_packed,
        pad_token=pad_token,
        padding_as_is=padding_as_is,
        files_as_is=files_as_is,
    )
    require_valid_options(options)
    resources = Resources.of(
        workers=workers, memory=memory, spill_dir=spill_dir, scheduler=scheduler, progress=progress
    )
    output_format = format_named(format)
    with snapshot():
        folder = output_for(data, output, "_packed")
        with explaining_os_errors(folder):
            request = Request(
                command="pack",
                source=source_of(data, options, folder, scheduler),
                options=options,
                seed=seed,
                output=folder,
                overwrite=overwrite,
                resources=resources,
                wants_only_shards=output_format.wants_only_shards,
            )
            output_format.require_room_for_sidecars(folder)
            finished = run_job(request, partial(_run_stages, request))
            manifest = from_json(Manifest, finished.manifest)
            output_format.write_outer_sidecars(folder, summaries.totals_of(manifest))
    return summaries.summarise(
        manifest, request.source, folder, already_done=finished.was_done_before
    )


def source_of(
    data: PathLike | Table,
    options: PackOptions,
    output: Path | None = None,
    scheduler: str | None = None,
) -> Source:
    if not is_path(data):
        return in_memory.source_of_table(data)
    return open_source(
        data,
        Tokens(options.tokens),
        split=options.split,
        as_is=options.files_as_is,
        whole_documents=options.whole_documents,
        output=output,
        scheduler=scheduler,
    )


def _run_stages(request: Request, job: Job) -> str:
    source, options = request.source, request.options
    scanned = scan(job, source, options)
    placement = place(job, scanned.statistics, options)
    scanned = scanned.without_lengths()
    shuffle = shuffle_for(job, scanned, placement) if source.has_tokens else None
    _require_space(job, options, scanned, placement, shuffle)
    if shuffle is None:
        content = summaries.tally_of_lengths(job.work.array("lengths"))
    else:
        content = scatter(job, source, options, scanned, placement, shuffle)
    source.require_unchanged()
    shards, sidecars = write_shards(
        job, scanned.statistics, placement, shuffle, format_named(options.format)
    )
    manifest = summaries.build_manifest(
        request=request,
        seed=job.seed,
        statistics=scanned.statistics,
        placement=placement,
        content=content,
        shards=shards,
        sidecars=sidecars,
    )
    return manifest.render()


def _require_space(
    job: Job, options: PackOptions, scanned: Scan, placement: Placement, shuffle: Shuffle | None
) -> None:
    content_bytes = scanned.statistics.content_bytes
    output_bytes = format_named(options.format).estimated_bytes(
        placement.totals,
        content_bytes=content_bytes,
        source_bytes=sum(part.size for part in scanned.statistics.parts),
    )

    def require() -> None:
        sizes = {job.work.staged: output_bytes}
        if shuffle is not None and shuffle.folder is not None:
            sizes[shuffle.folder] = content_bytes - scanned.cache.bytes_freed_early(job.workers)
        job.require_space(sizes)

    try:
        require()
    except Outage:
        scanned.cache.clear()  # the job is slower without it, but may fit
        require()
