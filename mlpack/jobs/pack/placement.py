"""The second stage: the one global plan of which sequence goes where."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mlpack.common.arrays import Array, round_up
from mlpack.common.compiled import compiled, interpreted_if_small
from mlpack.common.errors import MlpackError
from mlpack.common.seeds import packing_generator
from mlpack.formats.packed.format import Contents, Totals
from mlpack.formats.packed.registry import format_named
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.stage import RunsOn, Stage, Task, Work
from mlpack.jobs.pack.assignment import Assignment
from mlpack.jobs.pack.limits import LengthChanges, policy_for
from mlpack.jobs.pack.statistics import Statistics
from mlpack.packing.planner import choose_algorithm, make_packs
from mlpack.packing.problem import Histogram, Packs, Problem
from mlpack.packing.window import repack_over_budget
from mlpack.sequences import bert
from mlpack.sources.options import PackOptions

# A block is one row group. Its size depends on the data alone, so the files never depend on memory.
_SLOTS_PER_BLOCK = 1 << 20
_MAX_PACKS_PER_BLOCK = 1 << 17
_BYTES_PER_SLOT = 8
# Data without tokens stores only ids and lengths, which count as this many slots.
_BLOCK_SLOTS_PER_ID = 4
_SHARD_SLOTS_PER_BLOCK_SLOT = 4  # ids compress less well than tokens


@dataclass(frozen=True, kw_only=True)
class Placement:
    algorithm: str
    sequences: int
    tokens: int
    packs: int
    lower_bound_packs: int
    max_length: int
    max_per_pack: int
    masked_slots: int
    shards: int
    packs_per_block: int
    dropped: int
    dropped_empty: int
    dropped_untrained: int
    truncated: int
    split_sequences: int
    pieces: int  # that those became
    tokens_lost: int
    multiple_of: int = 1
    key: str = ""  # what was built on another plan is of no use

    @property
    def totals(self) -> Totals:
        return Totals(
            sequences=self.sequences,
            tokens=self.tokens,
            packs=self.packs,
            max_length=self.max_length,
            dropped=self.dropped,
        )

    def shard_packs(self, shard: int) -> range:
        """The first shards take the remainder."""
        size, remainder = divmod(self.packs, self.shards)
        start = shard * size + min(shard, remainder)
        return range(start, start + size + (shard < remainder))

    def blocks(self, shard: int) -> list[range]:
        """A shard's packs, a block at a time."""
        packs = self.shard_packs(shard)
        size = self.packs_per_block
        return [packs[start : start + size] for start in range(0, len(packs), size)]

    def all_blocks(self) -> list[range]:
        return [block for shard in range(self.shards) for block in self.blocks(shard)]


def load_assignment(work: Work, placement: Placement) -> Assignment:
    return Assignment(
        ids=work.array("ids"),
        offsets=work.array("offsets"),
        lengths=work.array("lengths"),
        first_pieces=work.array("first_pieces") if placement.split_sequences else None,
        max_length=placement.max_length,
    )


def place(job: Job, statistics: Statistics, options: PackOptions) -> Placement:
    """It leaves the arrays of an `Assignment`, and `places`: each id's index in `ids`, or -1."""

    def run(_: None, task: Task) -> dict[str, Any]:
        placement, assignment = _make_placement(statistics, options, job.seed)
        is_short = assignment.lengths.max(initial=0) <= np.iinfo(np.int16).max
        arrays = {
            "ids": assignment.ids.astype(np.int32, copy=False),
            "offsets": assignment.offsets.astype(np.int32, copy=False),
            "lengths": assignment.lengths.astype(np.int16 if is_short else np.int32, copy=False),
        }
        if assignment.first_pieces is not None:
            arrays["first_pieces"] = assignment.first_pieces.astype(np.int32, copy=False)
        if statistics.layout.has_tokens:
            places_of = interpreted_if_small(_places_of, steps=len(assignment.ids))
            arrays["places"] = places_of(assignment.ids, len(assignment.lengths))
        task.save_arrays(arrays)
        return asdict(replace(placement, key=str(task.arrays)))

    (planned,) = job.run(
        Stage(name="plan", run=run, items=[None], weights=[1], runs_on=RunsOn.THREADS)
    )
    return Placement(**planned)


def _make_placement(
    statistics: Statistics, options: PackOptions, seed: int
) -> tuple[Placement, Assignment]:
    """This changes `statistics.lengths` to what is left of each sequence."""
    changes = statistics.fit_lengths(options)
    algorithm = choose_algorithm(
        options.algorithm,
        bert=statistics.layout.is_bert,
        max_length=changes.max_length,
        max_per_pack=options.max_per_pack,
    )
    max_per_pack = algorithm.max_per_pack(options.max_per_pack, bert=statistics.layout.is_bert)
    _require_storable(statistics, options, changes, max_per_pack)

    pieces = policy_for(options, changes.max_length).pieces(statistics.lengths)
    lengths = statistics.lengths if pieces is None else pieces.lengths
    histogram = Histogram.of(lengths)
    padded = round_up(lengths, options.multiple_of)
    problem = Problem(
        histogram=histogram.padded_to(options.multiple_of),
        max_length=changes.max_length,
        max_per_pack=max_per_pack,
        effort=options.effort,
    )
    generator = packing_generator(seed)
    packs, lower_bound = make_packs(padded, problem, algorithm.name, generator)
    masked_slots = _masked_slots(statistics, changes.max_length)
    budget = format_named(options.format).masked_budget(masked_slots, max_per_pack)
    if budget is not None:
        packs = repack_over_budget(
            packs,
            lengths=padded,
            masked=statistics.masked_counts,
            max_length=changes.max_length,
            max_per_pack=max_per_pack,
            budget=budget,
            generator=generator,
        )
    if statistics.layout.has_tokens:
        sort = interpreted_if_small(_sort_shortest_first, steps=len(packs.ids))
        sort(packs.ids, packs.offsets, lengths)

    shards, packs_per_block = _shards_and_block_size(statistics, options, packs, changes.max_length)
    placement = Placement(
        algorithm=algorithm.name,
        sequences=len(packs.ids),
        tokens=histogram.tokens,
        packs=len(packs.offsets) - 1,
        lower_bound_packs=lower_bound,
        max_length=int(changes.max_length),
        max_per_pack=max_per_pack,
        masked_slots=masked_slots,
        shards=shards,
        packs_per_block=packs_per_block,
        dropped=changes.dropped,
        dropped_empty=changes.dropped_empty,
        dropped_untrained=changes.dropped_untrained,
        truncated=changes.truncated,
        split_sequences=changes.split_sequences,
        pieces=changes.split_sequences + len(lengths) - len(statistics.lengths),
        tokens_lost=changes.tokens_lost,
        multiple_of=options.multiple_of,
    )
    assignment = Assignment(
        ids=packs.ids,
        offsets=packs.offsets,
        lengths=lengths,
        first_pieces=None if pieces is None else pieces.first_pieces,
        max_length=placement.max_length,
    )
    return placement, assignment


def _require_storable(
    statistics: Statistics, options: PackOptions, changes: LengthChanges, max_per_pack: int
) -> None:
    path = statistics.parts[0].path
    contents = Contents(
        path=path,
        layout=statistics.layout,
        max_length=changes.max_length,
        max_per_pack=max_per_pack,
        value_ranges=statistics.value_ranges,
        schema=statistics.schema,
        labels_are_tokens=statistics.labels_are_tokens,
        inherited_faults=statistics.inherited_faults,
    )
    format_named(options.format).require_storable(contents)


def _masked_slots(statistics: Statistics, max_length: int) -> int:
    """The source's padded width, else what BERT's scripts use, and never less than is needed."""
    wanted = statistics.masked_slots or bert.usual_masked_slots(max_length)
    return max(wanted, int(statistics.masked_counts.max(initial=0)))


def _shards_and_block_size(
    statistics: Statistics, options: PackOptions, packs: Packs, max_length: int
) -> tuple[int, int]:
    count = len(packs.offsets) - 1
    if options.shards is not None and options.shards > count:
        cause = f"{count:,} packs cannot fill {options.shards:,} shards"
        raise MlpackError(cause, "Lower `shards`.")
    if statistics.layout.has_tokens:
        # Other columns make a pack heavier than its tokens alone.
        block_slots = max(statistics.content_bytes // _BYTES_PER_SLOT // count, max_length)
        shard_slots = max_length
    else:
        block_slots = _BLOCK_SLOTS_PER_ID * len(packs.ids) // count
        shard_slots = _SHARD_SLOTS_PER_BLOCK_SLOT * block_slots
    shards = options.shards or format_named(options.format).default_shards(count, shard_slots)
    return int(shards), int(np.clip(_SLOTS_PER_BLOCK // block_slots, 1, _MAX_PACKS_PER_BLOCK))


@compiled
def _sort_shortest_first(ids: Array, offsets: Array, lengths: Array) -> None:
    """The order inside NVIDIA's packs. Shell sort, since most packs are tiny and a few are not."""
    for pack in range(len(offsets) - 1):
        members = ids[offsets[pack] : offsets[pack + 1]]
        gap = len(members)
        while gap > 1:
            gap = gap // 3 + 1 if gap > 2 else 1
            for index in range(gap, len(members)):
                moving = members[index]
                place = index
                while place >= gap and lengths[members[place - gap]] > lengths[moving]:
                    members[place] = members[place - gap]
                    place -= gap
                members[place] = moving


@compiled
def _places_of(ids: Array, sequences: int) -> Array:
    places = np.full(sequences, -1, np.int32)
    for place in range(len(ids)):
        places[ids[place]] = place
    return places
