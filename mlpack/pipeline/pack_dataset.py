"""`pack_dataset`: the stages of `pack`, on data in memory and with nothing written."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from mlpack.formats.containers.parquet import with_plain_lists
from mlpack.pipeline.assignment import Assignment
from mlpack.pipeline.limits import policy_for, require_valid_options
from mlpack.pipeline.placement import Placement, make_placement
from mlpack.pipeline.record import notes_on_sequences
from mlpack.pipeline.scatter import conform
from mlpack.pipeline.survey import survey_rows
from mlpack.results import share_lost
from mlpack.seeds import seed_or_fresh
from mlpack.sequences.casting import cast
from mlpack.sequences.layout import Layout
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stacked import Stacked
from mlpack.sequences.targets import count_targets
from mlpack.sources import in_memory
from mlpack.sources.in_memory import Table
from mlpack.sources.options import PackOptions, as_names
from mlpack.threads import usable_cores


def pack_dataset(
    dataset: Table,
    max_length: int | None = None,
    *,
    algorithm: str | None = None,
    max_per_pack: int | None = None,
    too_long: str = "error",
    drop_empty: bool = False,
    seed: int | None = None,
    effort: int = 1,
    column: str | None = None,
    per_token: Iterable[str] = (),
    per_sequence: Iterable[str] = (),
    not_packed: bool = False,
) -> Table:
    """Pack a Hugging Face `Dataset` or an Arrow table in memory, and return the same type.

    The result has the rows that `pack` would write with the same options and seed. A sample id is
    a place in `dataset` as you see it, after any selection or shuffle. Lost tokens, and whatever
    else `pack` would warn of, come as Python warnings.
    """
    options = PackOptions(
        algorithm=algorithm,
        max_length=max_length,
        max_per_pack=max_per_pack,
        too_long=too_long,
        drop_empty=drop_empty,
        effort=effort,
        column=column,
        per_token=as_names(per_token),
        per_sequence=as_names(per_sequence),
        not_packed=not_packed,
    )
    require_valid_options(options)
    seed = seed_or_fresh(seed)
    stored = list(in_memory.read_rows(dataset, options.tokens))
    survey = survey_rows(stored, in_memory.NAME, options)
    placement, assignment = make_placement(survey, options, seed)
    policy = policy_for(options, placement.max_length)
    without_target = 0

    def fitted_batches() -> Iterator[Batch]:
        nonlocal without_target
        while stored:  # each is let go once it is copied
            sequences = conform(stored.pop(0).unpad(survey.layout), survey.schema, in_memory.NAME)
            fitted = policy.apply(sequences, survey.layout).sequences
            if (targets := count_targets(fitted, survey.layout)) is not None:
                without_target += int(np.count_nonzero(targets == 0))
            yield fitted

    blocks = _blocks(Stacked(fitted_batches()), assignment, placement, survey.layout)
    table = pa.Table.from_batches(blocks)
    notes = notes_on_sequences(survey, placement, without_target=without_target)
    for note in (*notes, *_notes_on_loss(placement)):
        warnings.warn(note, stacklevel=2)
    return in_memory.like(dataset, table)


def _blocks(
    sequences: Stacked, assignment: Assignment, placement: Placement, layout: Layout
) -> list[Batch]:
    row_of_id = np.cumsum(assignment.lengths > 0) - 1  # a dropped sequence has no row

    def block(packs: range) -> Batch:
        members = sequences.take(row_of_id[assignment.ids[assignment.places(packs)]])
        rows = assignment.rows(packs, members, layout)
        return cast(rows, with_plain_lists(rows.schema))

    blocks = [packs for shard in range(placement.shards) for packs in placement.blocks(shard)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(block, blocks))


def _notes_on_loss(placement: Placement) -> list[str]:
    if not (placement.truncated or placement.dropped):
        return []
    share = share_lost(placement.tokens_lost, placement.tokens)
    return [
        f"{placement.truncated:,} sequences were truncated and {placement.dropped:,} dropped, "
        f"losing {share:.2%} of the tokens."
    ]
