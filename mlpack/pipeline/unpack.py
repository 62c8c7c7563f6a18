"""`unpack`: packed data back to one Parquet row a sequence."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError
from mlpack.files import PathLike, explaining_os_errors, written_whole
from mlpack.formats.containers import parquet
from mlpack.formats.part import batch_bounds
from mlpack.pipeline.executors import LocalExecutor, Progress, Tick
from mlpack.pipeline.output import OutputFolder, require_space
from mlpack.pipeline.settings import parse_memory
from mlpack.pipeline.shuffle import (
    Cursor,
    DiskShuffle,
    MemoryShuffle,
    Placed,
    Shuffle,
    buffer_size,
    fits_in_memory,
)
from mlpack.results import UnpackSummary
from mlpack.sequences import layout as names
from mlpack.sequences import packs, ragged
from mlpack.sequences.hashing import digest_of, format_digest, hash_sequences
from mlpack.sequences.ragged import Batch
from mlpack.sources.manifest import render
from mlpack.sources.packed import REPACK, PackedData

_MARKER = "_unpacked.json"
_BLOCKS_A_FILE = 64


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
    budget = parse_memory(memory)
    with explaining_os_errors(output):
        data = PackedData(packed, column)
        data.require_whole()
        with OutputFolder(Path(output), _MARKER, data.files) as target:
            if target.is_finished and not overwrite:
                raise MlpackError(
                    "it already holds unpacked data", "Pass --overwrite to replace it.", output
                )
            target.clear_work()
            target.staged.mkdir()
            try:
                files = _Unpacking(data, target, budget).run(LocalExecutor(1, progress))
            except BaseException:
                target.clear_work()
                raise
            target.publish(
                render(
                    {
                        "format_version": 1,
                        "shards": [{"name": name} for name in files],
                        "sidecars": [],
                    }
                )
            )
    index = data.index
    tokens = int(index.lengths.sum(dtype=np.int64))
    return UnpackSummary(
        len(index.ids), tokens, index.packs, data.format, data.has_ids, str(output)
    )


class _Unpacking:
    def __init__(self, data: PackedData, target: OutputFolder, memory: int) -> None:
        self.data, self.staged, self.digest = data, target.staged, 0
        self.places = _ranks(data)
        sizes = np.empty(len(self.places), np.int32)
        sizes[self.places] = data.index.lengths if data.layout.tokens else 4
        first = next(batch for file in data.files for _, batch in data.batches(file))
        sample_tokens = (
            ragged.split_numbers(first.column(names.SEQ_LENGTHS))[0].sum()
            if data.layout.tokens
            else 0
        )
        bytes_a_token = first.nbytes / max(int(sample_tokens), 4 * first.num_rows)
        ends = offsets_from(sizes)
        block_tokens = int(ragged.BATCH_VALUES * min(1, 8 / bytes_a_token)) + 1
        self.blocks = np.array([0, *(stop for _, stop in batch_bounds(ends, block_tokens))])
        content = int(ends[-1] * bytes_a_token)
        self.shuffle: Shuffle = MemoryShuffle()
        if not fits_in_memory(content, memory):
            size = buffer_size(content, memory)
            stride = max(1, size * (len(self.blocks) - 1) // content)
            self.shuffle = DiskShuffle(
                target.work, np.append(self.blocks[:-1:stride], len(sizes)), 1, size
            )
            stored = sum(file.stat().st_size for file in data.files)
            require_space(
                {target.work: content + stored}, "Free some, or choose another disk with -o."
            )

    def run(self, executor: LocalExecutor) -> list[str]:
        executor.run(
            "read",
            lambda *args: self.shuffle.scatter(0, self._placed(args[2])),
            None,
            {0: len(self.places)},
        )
        manifest = self.data.manifest
        if (
            manifest
            and self.data.layout.tokens
            and format_digest(self.digest) != manifest["packed_digest"]
        ):
            raise MlpackError(
                "its content does not match the digest in the manifest", REPACK, self.data.name
            )
        files = {
            n: f"part-{n:05}.parquet" for n in range(-(-(len(self.blocks) - 1) // _BLOCKS_A_FILE))
        }
        executor.run("write", self._write, files, dict.fromkeys(files, _BLOCKS_A_FILE))
        return list(files.values())

    def _placed(self, tick: Tick) -> Iterator[Placed]:
        start, layout = 0, self.data.layout
        for file in self.data.files:
            for row, batch in self.data.batches(file):
                sequences = packs.sound_sequences(batch, layout, file, row)
                self.digest += digest_of(hash_sequences(sequences))
                yield sequences, self.places[start : start + sequences.num_rows]
                start += sequences.num_rows
                tick(sequences.num_rows)

    def _write(self, files: dict[int, str], number: int, tick: Tick) -> None:
        def blocks() -> Iterator[Batch]:
            cursor = Cursor(self.shuffle)
            for start, stop in pairwise(
                self.blocks[number * _BLOCKS_A_FILE :][: _BLOCKS_A_FILE + 1].tolist()
            ):
                yield self._restored(cursor.rows(start, stop))
                tick(1)

        with written_whole(self.staged / files[number]) as temporary:
            parquet.write(temporary, blocks())

    def _restored(self, batch: Batch) -> Batch:
        """Put back the columns of ones that packing left out."""
        restored: dict[str, Any] = self.data.manifest["restored"] if self.data.manifest else {}
        for name, kind in restored.items():
            like = (
                names.MASKED_POSITIONS if name == names.MASKED_WEIGHTS else self.data.layout.tokens
            )
            offsets = ragged.split(batch.column(like))[1]
            batch = batch.append_column(name, ragged.join(np.ones(offsets[-1], kind), offsets))
        return batch


def _ranks(data: PackedData) -> Array:
    """Each stored sequence's row in the output. Dropped sequences leave gaps in the ids."""
    ids = data.index.ids
    present = np.zeros(int(ids.max(initial=0)) + 1, bool)
    present[ids] = True
    if np.count_nonzero(present) != len(ids) or not len(ids):
        raise MlpackError("a sample id appears twice, or there is none", REPACK, data.name)
    return ids if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[ids]
