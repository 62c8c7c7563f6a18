"""`unpack`: packed data back to one Parquet row per sequence."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, explaining_os_errors, written_whole
from mlpack.formats.containers import parquet
from mlpack.formats.part import batch_bounds
from mlpack.pipeline.executors import LocalExecutor, Progress, Tick
from mlpack.pipeline.output import OutputFolder
from mlpack.pipeline.resources import parse_memory
from mlpack.pipeline.shuffle import (
    Cursor,
    DiskShuffle,
    MemoryShuffle,
    PlacedRows,
    Shuffle,
    buffer_size,
    room_for_rows,
)
from mlpack.pipeline.space import require_space
from mlpack.pipeline.upload import open_output
from mlpack.places import locate
from mlpack.results import UnpackSummary
from mlpack.sequences import ragged
from mlpack.sequences.faults import sound_sequences
from mlpack.sequences.hashing import digest_of, format_digest, hash_sequences
from mlpack.sequences.layout import MASKED_POSITIONS, MASKED_WEIGHTS, SEQ_LENGTHS
from mlpack.sequences.pieces import join_pieces
from mlpack.sequences.ragged import BATCH_VALUES, Batch, Column
from mlpack.sources.listings import UNPACKED
from mlpack.sources.manifest import ListedFile, render_document
from mlpack.sources.packed import REPACK, PackedData
from mlpack.sources.stored_json import to_json

_BLOCKS_PER_FILE = 64
_USUAL_BYTES_PER_TOKEN = 8  # heavier data gets blocks of fewer tokens
_MIN_PADDED_SHARE = 0.25  # of packs; real text seldom ends in one token twice
_TOKENS_PER_BARE_LENGTH = 4  # what a row of data without tokens counts as


def unpack(
    packed: PathLike,
    output: PathLike,
    *,
    column: str | None = None,
    memory: str | int = "2GB",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> UnpackSummary:
    """Write every sequence of `packed` to the folder `output`, unpadded and in source order."""
    memory_bytes = parse_memory(memory)
    folder = locate(output)
    with explaining_os_errors(folder, packed):
        data = PackedData(packed, column)
        data.require_whole()
        with open_output(folder, UNPACKED, inputs=data.files, progress=progress) as target:
            if target.is_finished and not overwrite:
                remedy = "Pass `overwrite=True` to replace it."
                raise MlpackError("it already holds unpacked data", remedy, output)
            target.clear_work()
            target.staged.mkdir()
            try:
                job = _UnpackJob(data, target, memory_bytes)
                names = job.run(LocalExecutor(1, progress))
            except BaseException:
                target.clear_work()  # this job does not resume
                raise
            shards = [to_json(ListedFile.of(target.staged / name)) for name in names]
            target.publish(render_document({"shards": shards, "sidecars": []}))
    return UnpackSummary(
        sequences=job.sequences,
        tokens=int(data.index.lengths.sum(dtype=np.int64)),
        packs=data.index.packs,
        format=data.format.name,
        source_order=data.has_ids,
        output=str(output),
        notes=_notes_on_columns(data) + _notes_on_padding(data, job.padded_packs),
    )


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


class _UnpackJob:
    def __init__(self, data: PackedData, target: OutputFolder, memory: int) -> None:
        self._data = data
        self._target = target
        self._digest = 0
        self.padded_packs = 0  # as far as their tokens show
        self._places = _output_rows(data)
        self._pieces = None if data.index.pieces is None else data.index.pieces.pieces

        tokens = np.empty(len(self._places), np.int32)
        has_tokens = data.layout.has_tokens
        tokens[self._places] = data.index.lengths if has_tokens else _TOKENS_PER_BARE_LENGTH
        token_offsets = offsets_from(tokens)
        if self._pieces is not None:
            token_offsets = token_offsets[self._pieces.first_pieces]
        self.sequences = len(token_offsets) - 1
        bytes_per_token = _bytes_per_token(data)
        block_tokens = int(BATCH_VALUES * min(1, _USUAL_BYTES_PER_TOKEN / bytes_per_token)) + 1
        self._blocks = list(batch_bounds(token_offsets, block_tokens))
        self._shuffle = self._new_shuffle(int(token_offsets[-1] * bytes_per_token), memory)

    def run(self, executor: LocalExecutor) -> list[str]:
        """Returns the names of the staged files."""
        executor.run("read", self._scatter, {0: len(self._places)})
        self._require_stated_digest()
        files = range(-(-len(self._blocks) // _BLOCKS_PER_FILE))
        executor.run("write", self._write_file, dict.fromkeys(files, _BLOCKS_PER_FILE))
        return [_file_name(number) for number in files]

    def _require_stated_digest(self) -> None:
        manifest = self._data.manifest
        if manifest is None or not self._data.layout.has_tokens:
            return
        if format_digest(self._digest) != manifest.packed_digest:
            cause = "its content does not match the digest in the manifest"
            raise MlpackError(cause, REPACK, self._data.name)

    def _new_shuffle(self, content_bytes: int, memory: int) -> Shuffle:
        in_memory = content_bytes <= room_for_rows(memory)
        buffer_bytes = buffer_size(content_bytes, memory - content_bytes if in_memory else memory)
        blocks_per_bucket = max(1, buffer_bytes * len(self._blocks) // max(content_bytes, 1))
        # A bucket never spans two files, so it is read only once.
        starts = [
            self._first_row(start)
            for first in range(0, len(self._blocks), _BLOCKS_PER_FILE)
            for start, _ in self._blocks[first : first + _BLOCKS_PER_FILE : blocks_per_bucket]
        ]
        bounds = np.array([*starts, len(self._places)])
        if in_memory:
            return MemoryShuffle(bounds=bounds, buffer_bytes=buffer_bytes)
        stored_bytes = sum(file.stat().st_size for file in self._data.files)
        remedy = "Free some, or choose another disk with `output`."
        require_space({self._target.work: content_bytes + stored_bytes}, remedy)
        return DiskShuffle(
            folder=self._target.work, bounds=bounds, tasks=1, buffer_bytes=buffer_bytes
        )

    def _scatter(self, task: int, tick: Tick) -> None:
        self._shuffle.scatter(task, self._placed_rows(tick))

    def _placed_rows(self, tick: Tick) -> Iterator[PlacedRows]:
        done = 0
        for file in self._data.files:
            for row, packs in self._data.batches(file):
                sequences = sound_sequences(packs, self._data.layout, file, row)
                self._digest += digest_of(hash_sequences(sequences))
                if self._data.layout.has_tokens:
                    self.padded_packs += _ending_in_a_run(packs.column(self._data.layout.tokens))
                yield PlacedRows(sequences, self._places[done : done + sequences.num_rows])
                done += sequences.num_rows
                tick(sequences.num_rows)

    def _write_file(self, number: int, tick: Tick) -> None:
        with written_whole(self._target.staged / _file_name(number)) as temporary:
            parquet.write(temporary, self._file_batches(number, tick))

    def _file_batches(self, number: int, tick: Tick) -> Iterator[Batch]:
        cursor = Cursor(self._shuffle)
        first = number * _BLOCKS_PER_FILE
        for start, stop in self._blocks[first : first + _BLOCKS_PER_FILE]:
            rows = cursor.rows(self._first_row(start), self._first_row(stop))
            if self._pieces is not None:
                rows = join_pieces(rows, self._data.layout, self._pieces.of_sequences(start, stop))
            yield self._with_restored_columns(rows)
            tick(1)

    def _first_row(self, sequence: int) -> int:
        """In the shuffle, which has a row for each piece."""
        return sequence if self._pieces is None else int(self._pieces.first_pieces[sequence])

    def _with_restored_columns(self, sequences: Batch) -> Batch:
        """Put back the columns of ones that packing left out."""
        restored = self._data.manifest.restored if self._data.manifest else {}
        for name, dtype in restored.items():
            like = MASKED_POSITIONS if name == MASKED_WEIGHTS else self._data.layout.tokens
            _, offsets = ragged.split(sequences.column(like))
            ones = ragged.join(np.ones(offsets[-1], dtype), offsets)
            sequences = sequences.append_column(name, ones)
        return sequences


def _ending_in_a_run(column: Column) -> int:
    """The number of rows whose last two tokens are the same."""
    tokens, offsets = ragged.split_numbers(column)
    ends = offsets[1:][np.diff(offsets) > 1]
    return int(np.count_nonzero(tokens[ends - 1] == tokens[ends - 2]))


def _file_name(number: int) -> str:
    return f"part-{number:05}.parquet"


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
