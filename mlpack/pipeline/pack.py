"""`pack`: from any supported data to a folder of packs."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from mlpack.files import PathLike, explaining_os_errors
from mlpack.formats.packed.registry import format_named
from mlpack.pipeline import record, resume
from mlpack.pipeline.cluster import open_executor
from mlpack.pipeline.executors import Progress
from mlpack.pipeline.limits import require_valid_options
from mlpack.pipeline.resources import parse_memory
from mlpack.pipeline.stages import PackJob
from mlpack.pipeline.upload import open_output
from mlpack.places import is_url, local_path, locate
from mlpack.results import PackSummary
from mlpack.seeds import require_seed
from mlpack.sources.discovery import find_source
from mlpack.sources.manifest import MANIFEST, Manifest
from mlpack.sources.options import PackOptions, as_names

_COMPRESSED = re.compile(r"\.(gz|zst|bz2|xz)$")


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
    whole_documents: bool = False,
    not_packed: bool = False,
    workers: int | None = None,
    memory: str | int = "2GB",
    spill_dir: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> PackSummary:
    """Pack `data` into the folder `output`, as `mlpack pack` does.

    Both may be fsspec URLs. Calling it again resumes an unfinished job, and only reports a
    finished one.
    """
    options = PackOptions(
        algorithm=algorithm,
        max_length=max_length,
        max_per_pack=max_per_pack,
        too_long=too_long,
        drop_empty=drop_empty,
        effort=effort,
        format=format,
        shards=shards,
        split=split,
        column=column,
        per_token=as_names(per_token),
        per_sequence=as_names(per_sequence),
        whole_documents=whole_documents,
        not_packed=not_packed,
    )
    require_valid_options(options)
    memory_bytes = parse_memory(memory)
    if seed is not None:  # without one, a resumed job keeps the seed that it first drew
        require_seed(seed)
    folder = default_output(data) if output is None else locate(output)
    output_format = format_named(format)
    scratch = local_path(spill_dir, "`spill_dir`") if spill_dir else None

    with explaining_os_errors(folder, data):
        source = find_source(
            data, split, exclude=folder, tokens=options.tokens, whole_documents=whole_documents
        )
        request = resume.Request(
            options=options,
            seed=seed,
            source_fingerprint=source.fingerprint(),
            overwrite=overwrite,
            spill_dir=scratch,
        )
        output_format.require_room_for_sidecars(folder)
        with open_output(
            folder, MANIFEST, inputs=source.paths, scratch=scratch, progress=progress
        ) as target:
            manifest = resume.finished_manifest(target, request, Manifest)
            already_done = manifest is not None
            if manifest is None:
                with open_executor(scheduler, workers, memory_bytes, progress) as executor:
                    job = PackJob(
                        source=source,
                        request=request,
                        output=target,
                        executor=executor,
                        memory=memory_bytes,
                    )
                    manifest = job.run()
            output_format.write_outer_sidecars(folder, record.totals_of(manifest))
    return record.summarise(manifest, source, folder, already_done=already_done)


def default_output(data: PathLike) -> Path:
    """`<name>_packed` in the current folder. A pattern is named after the folder above it."""
    path = locate(data)
    with explaining_os_errors(data):
        if not is_url(path):
            path = path.absolute()
        while glob.has_magic(path.name) and not path.exists():
            path = path.parent
        if path.name in ("", "..") and not is_url(path):
            path = path.resolve()
        name = Path(_COMPRESSED.sub("", path.name)).stem if path.is_file() else path.name
    return Path(f"{name or 'data'}_packed")
