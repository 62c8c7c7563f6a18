"""`unpack`: packed data back to one Parquet row per sequence."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError, brief
from mlpack.common.results import UnpackSummary
from mlpack.formats.containers import parquet
from mlpack.formats.part import batch_bounds
from mlpack.jobs.engine.driver import run_job
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Progress, Resources
from mlpack.jobs.engine.resume import Request
from mlpack.jobs.engine.shuffle import PlacedRows, Shuffle, new_shuffle
from mlpack.jobs.engine.sources import output_for
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import MASKED_POSITIONS, MASKED_WEIGHTS, SEQ_LENGTHS
from mlpack.sequences.faults import sound_sequences
from mlpack.sequences.hashing import digest_of, format_digest, hash_sequences
from mlpack.sequences.pieces import Pieces, join_pieces
from mlpack.sequences.ragged import BATCH_VALUES, Batch, Column
from mlpack.sources.manifest import UNPACKED, render_document
from mlpack.sources.packed.data import REPACK, PackedData
from mlpack.sources.stored_json import TEXT, optional, stored_as, to_json
from mlpack.storage import PathLike, absolute_name, explaining_os_errors, locate, snapshot

_BLOCKS_PER_FILE = 64
_MAX_READING_TASKS = 256  # each leaves one spill file, which every bucket then opens
_USUAL_BYTES_PER_TOKEN = 8  # heavier data gets blocks of fewer tokens
_MIN_PADDED_SHARE = 0.25  # of packs; real text seldom ends in one token twice
_TOKENS_PER_BARE_LENGTH = 4  # what a row of data without tokens counts as


@dataclass(frozen=True)
class _Options:
    column: str | None = stored_as("column", optional(TEXT), None)


class _Files(NamedTuple):
    """What one task reads."""

    paths: list[Path]
    places: Array  # in the output, of their sequences or pieces


class _RowGroup(NamedTuple):
    rows: range  # in the shuffle, which has a row for each piece
    pieces: Pieces | None


def unpack(
    packed: PathLike,
    output: PathLike,
    *,
    column: str | None = None,
    workers: int | None = None,
    memory: str | int = "2GB",
    spill_dir: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    files_as_is: bool = False,
    progress: Progress | None = None,
) -> UnpackSummary:
    """Write every sequence of `packed` to the folder `output`, unpadded and in source order.

    Calling it again resumes an unfinished job.
    """
    resources = Resources.of(
        workers=workers, memory=memory, spill_dir=spill_dir, scheduler=scheduler, progress=progress
    )
    folder = output_for(packed, output, "_unpacked")
    if scheduler is not None:  # its workers may have another current folder
        packed = absolute_name(locate(packed))
    with snapshot(), explaining_os_errors(folder):
        data = PackedData(packed, column, as_is=files_as_is)
        data.require_usable()
        request = Request(
            command="unpack",
            source=data.source,
            options=_Options(column),
            seed=0,  # nothing is random
            output=folder,
            overwrite=overwrite,
            resources=resources,
            manifest_name=UNPACKED,
        )
        manifest = run_job(request, partial(_run_stages, data)).manifest
        return UnpackSummary(
            sequences=manifest["sequences"],
            tokens=int(data.index.lengths.sum(dtype=np.int64)),
            packs=data.index.packs,
            format=data.format.name,
            source_order=data.has_ids,
            output=str(output),
            notes=manifest["notes"],
        )


def _run_stages(data: PackedData, job: Job) -> str:
    places = _output_rows(data)
    shares = _shares_of(data, places)
    token_offsets = _token_offsets(data, places)
    bytes_per_token = _bytes_per_token(data)
    content_bytes = int(token_offsets[-1] * bytes_per_token)
    blocks = _blocks_of(data, token_offsets, bytes_per_token)
    files = [blocks[at : at + _BLOCKS_PER_FILE] for at in range(0, len(blocks), _BLOCKS_PER_FILE)]
    shuffle = new_shuffle(
        job,
        tasks=len(shares),
        tasks_key="",
        content_bytes=content_bytes,
        block_bytes=content_bytes / len(blocks),
        block_starts=[[block.rows.start for block in file] for file in files],
        rows=len(places),
    )
    sizes = {job.work.staged: sum(facts.size for facts in data.source.facts)}
    job.require_space(sizes if shuffle.folder is None else sizes | {shuffle.folder: content_bytes})

    reading = Stage(
        name="read",
        run=partial(_scatter, data, shuffle),
        items=shares,
        weights=[len(share.places) for share in shares],
        key=shuffle.key,
        task_bytes=shuffle.task_bytes,
    )
    tallies = job.run(reading)
    data.source.require_unchanged()
    _require_stated_digest(data, sum(tally["digest"] for tally in tallies))
    writing = Stage(
        name="write",
        run=partial(_write_file, data, shuffle),
        items=files,
        weights=list(map(len, files)),
        task_bytes=shuffle.task_bytes,
    )
    padded_packs = sum(tally["padded_packs"] for tally in tallies)
    manifest = {
        "sequences": len(token_offsets) - 1,
        "notes": _notes_on_columns(data) + _notes_on_padding(data, padded_packs),
        "shards": job.run(writing),
        "sidecars": [],
    }
    return render_document(manifest)


def _notes_on_columns(data: PackedData) -> list[str]:
    notes = list(data.format.notes)
    if data.per_pack_columns:
        names = brief(", ".join(data.per_pack_columns))
        notes.append(f"These columns describe whole packs, and were left out: {names}.")
    return notes


def _notes_on_padding(data: PackedData, padded_packs: int) -> list[str]:
    if data.has_ids or padded_packs < _MIN_PADDED_SHARE * data.index.packs:
        return []
    return [
        f"{padded_packs:,} packs end in a run of one token. "
        "No column marks it as padding, so it was kept."
    ]


def _shares_of(data: PackedData, places: Array) -> list[_Files]:
    first_places = data.index.offsets[data.index.file_offsets]
    numbers = np.array_split(np.arange(len(data.files)), min(len(data.files), _MAX_READING_TASKS))
    return [
        _Files(
            data.files[own[0] : own[-1] + 1],
            places[first_places[own[0]] : first_places[own[-1] + 1]],
        )
        for own in numbers
    ]


def _token_offsets(data: PackedData, places: Array) -> Array:
    """Of each whole sequence, in the output's order."""
    tokens = np.empty(len(places), np.int32)
    tokens[places] = data.index.lengths if data.layout.has_tokens else _TOKENS_PER_BARE_LENGTH
    offsets = offsets_from(tokens)
    return offsets if data.index.pieces is None else offsets[data.index.pieces.pieces.first_pieces]


def _blocks_of(data: PackedData, token_offsets: Array, bytes_per_token: float) -> list[_RowGroup]:
    block_tokens = int(BATCH_VALUES * min(1, _USUAL_BYTES_PER_TOKEN / bytes_per_token)) + 1
    bounds = batch_bounds(token_offsets, block_tokens)
    if data.index.pieces is None:
        return [_RowGroup(range(start, stop), None) for start, stop in bounds]
    pieces = data.index.pieces.pieces
    return [
        _RowGroup(range(*pieces.first_pieces[[start, stop]]), pieces.of_sequences(start, stop))
        for start, stop in bounds
    ]


def _scatter(data: PackedData, shuffle: Shuffle, share: _Files, task: Task) -> dict[str, int]:
    tally = {"digest": 0, "padded_packs": 0}  # padded, as far as their tokens show

    def placed_rows() -> Iterator[PlacedRows]:
        done = 0
        for file in share.paths:
            for row, packs in data.batches(file):
                sequences = sound_sequences(packs, data.layout, file, row)
                tally["digest"] += digest_of(hash_sequences(sequences))
                if data.layout.has_tokens:
                    tally["padded_packs"] += _ending_in_a_run(packs.column(data.layout.tokens))
                yield PlacedRows(sequences, share.places[done : done + sequences.num_rows])
                done += sequences.num_rows
                task.tick(sequences.num_rows)

    shuffle.scatter(task, placed_rows())
    return tally


def _require_stated_digest(data: PackedData, digest: int) -> None:
    if data.manifest is None or not data.layout.has_tokens:
        return
    if format_digest(digest) != data.manifest.packed_digest:
        raise MlpackError(
            "its content does not match the digest in the manifest", REPACK, data.name
        )


def _write_file(
    data: PackedData, shuffle: Shuffle, blocks: list[_RowGroup], task: Task
) -> dict[str, Any]:
    read = shuffle.reader()

    def batches() -> Iterator[Batch]:
        for block in blocks:
            rows = read(block.rows.start, block.rows.stop)
            if block.pieces is not None:
                rows = join_pieces(rows, data.layout, block.pieces)
            yield _with_restored_columns(data, rows)
            task.tick(1)

    with task.staging() as folder:
        parquet.write(folder / f"part-{task.number:05}.parquet", batches())
    return to_json(*task.staged)


def _with_restored_columns(data: PackedData, sequences: Batch) -> Batch:
    """Put back the columns of ones that packing left out."""
    restored = data.manifest.restored if data.manifest else {}
    for name, dtype in restored.items():
        like = MASKED_POSITIONS if name == MASKED_WEIGHTS else data.layout.tokens
        _, offsets = ragged.split(sequences.column(like))
        ones = ragged.join(np.ones(offsets[-1], dtype), offsets)
        sequences = sequences.append_column(name, ones)
    return sequences


def _ending_in_a_run(column: Column) -> int:
    """The number of rows whose last two tokens are the same."""
    tokens, offsets = ragged.split_numbers(column)
    ends = offsets[1:][np.diff(offsets) > 1]
    return int(np.count_nonzero(tokens[ends - 1] == tokens[ends - 2]))


def _bytes_per_token(data: PackedData) -> float:
    """In memory, over all columns, as the first batch shows it."""
    packs = next(batch for file in data.files for _, batch in data.batches(file))
    tokens = _TOKENS_PER_BARE_LENGTH * packs.num_rows
    if data.layout.has_tokens:
        tokens = max(tokens, int(ragged.flat_numbers(packs.column(SEQ_LENGTHS)).sum()))
    return packs.nbytes / tokens


def _output_rows(data: PackedData) -> Array:
    """Each stored sequence's row in the output. Dropped sequences leave gaps in the ids."""
    if (pieces := data.index.pieces) is not None:
        for misfit in pieces.misfits():
            cause = f"the pieces of sequence {misfit} leave a gap, or overlap"
            raise MlpackError(cause, f"Give all the shards. {REPACK}", data.name)
        return pieces.stored_numbers()
    ids = data.index.ids
    present = np.zeros(int(ids.max(initial=0)) + 1, bool)
    present[ids] = True
    if not len(ids) or np.count_nonzero(present) != len(ids):
        raise MlpackError("a sample id appears twice, or there is none", REPACK, data.name)
    if present.all():
        return ids
    return (np.cumsum(present, dtype=np.int32) - 1)[ids]
