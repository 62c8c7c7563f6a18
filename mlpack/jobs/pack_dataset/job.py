"""`pack_dataset`: the stages of `pack`, on data in memory and with nothing written."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import pyarrow as pa

from mlpack.common.errors import MlpackError
from mlpack.common.results import share_lost
from mlpack.common.seeds import seed_or_fresh
from mlpack.formats.containers.parquet import with_plain_lists
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Resources
from mlpack.jobs.engine.shuffle import Shuffle
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.pack.limits import require_valid_options
from mlpack.jobs.pack.placement import Placement, place
from mlpack.jobs.pack.scan import scan
from mlpack.jobs.pack.scatter import scatter, shuffle_for
from mlpack.jobs.pack.statistics import Statistics
from mlpack.jobs.pack.summaries import notes_on_sequences
from mlpack.jobs.pack.write import Joiner
from mlpack.jobs.pack_dataset.stream import packed_stream
from mlpack.sequences.casting import cast
from mlpack.sequences.ragged import Batch
from mlpack.sources import in_memory
from mlpack.sources.in_memory import Table
from mlpack.sources.options import PackOptions, as_names


def pack_dataset(
    dataset: Table,
    max_length: int | None = None,
    *,
    algorithm: str | None = None,
    max_per_pack: int | None = None,
    too_long: str = "error",
    drop_empty: bool = False,
    drop_untrained: bool = False,
    seed: int | None = None,
    effort: int = 1,
    multiple_of: int = 1,
    column: str | None = None,
    per_token: Iterable[str] = (),
    per_sequence: Iterable[str] = (),
    not_packed: bool = False,
    pad_token: int | None = None,
    padding_as_is: bool = False,
    window: int = 10_000,
    ids: str | None = None,
) -> Table:
    """Pack a Hugging Face `Dataset`, an Arrow table or a list of dicts, and return the same type.

    The result has the rows that `pack` would write with the same options and seed. A sample id is
    a place in `dataset` as you see it, after any selection or shuffle. Lost tokens, and whatever
    else `pack` would warn of, come as Python warnings.

    An `IterableDataset` is packed as it is read, `window` rows at a time. `ids` names its column of
    sample ids, which are otherwise places in the stream that one worker reads.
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
        column=column,
        per_token=as_names(per_token),
        per_sequence=as_names(per_sequence),
        not_packed=not_packed,
        pad_token=pad_token,
        padding_as_is=padding_as_is,
    )
    require_valid_options(options)
    if in_memory.is_stream(dataset):
        if max_length is None:
            raise MlpackError("a stream does not show its longest sequence", "Give `max_length`.")
        seed = None if seed is None else seed_or_fresh(seed)
        return packed_stream(dataset, _packs_of, options, window=window, seed=seed, ids=ids)
    if ids is not None:
        raise MlpackError("`ids` is for a stream", "Leave it out: a sample's id is its place.")
    return in_memory.like(dataset, _packs_of(options, dataset, seed_or_fresh(seed)))


def _packs_of(options: PackOptions, dataset: Table, seed: int) -> pa.Table:
    job = Job.in_memory(seed, Resources.of())
    source = in_memory.source_of_table(dataset)
    scanned = scan(job, source, options)
    placement = place(job, scanned.statistics, options)
    shuffle = shuffle_for(job, scanned, placement)
    content = scatter(job, source, options, scanned, placement, shuffle)
    table = _join(job, scanned.statistics, placement, shuffle)

    notes = notes_on_sequences(scanned.statistics, placement, without_target=content.without_target)
    for note in (*notes, *_notes_on_loss(placement)):
        warnings.warn(note, stacklevel=3)
    return table


def _join(job: Job, statistics: Statistics, placement: Placement, shuffle: Shuffle) -> pa.Table:
    joiner = Joiner(statistics.layout, statistics.schema, placement)
    read = shuffle.reader()

    def run(block: range, task: Task) -> Batch:
        (packs,) = joiner.packs([block], read, task)
        return cast(packs, with_plain_lists(packs.schema))

    blocks = placement.all_blocks()
    stage = Stage(name="join", run=run, items=blocks, weights=list(map(len, blocks)))
    return pa.Table.from_batches(job.run(stage))


def _notes_on_loss(placement: Placement) -> list[str]:
    if not (placement.truncated or placement.dropped):
        return []
    share = share_lost(placement.tokens_lost, placement.tokens)
    return [
        f"{placement.truncated:,} sequences were truncated and {placement.dropped:,} dropped, "
        f"losing {share:.2%} of the tokens."
    ]
