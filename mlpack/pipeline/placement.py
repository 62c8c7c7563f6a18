"""The one global plan: which sequence goes where. It is saved, so that every task and every rerun sees it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled
from mlpack.errors import MlpackError
from mlpack.files import write_whole, written_whole
from mlpack.formats.packed.format import FORMATS
from mlpack.packing.planner import choose_algorithm, make_packs
from mlpack.packing.problem import Histogram, Packs, Problem
from mlpack.packing.window import repack_over_budget
from mlpack.pipeline import limits
from mlpack.pipeline.settings import Settings
from mlpack.pipeline.survey import Survey
from mlpack.seeds import packing_generator

_SLOTS_A_BLOCK = (
    1 << 20
)  # a block is one row group, whatever the memory, so the files never depend on it
_MOST_PACKS_A_BLOCK = 1 << 17


@dataclass(frozen=True)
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
    block_packs: int
    dropped: int
    dropped_empty: int
    truncated: int

    def blocks(self, shard: int) -> Array:
        """The first pack of each block of a shard, and the shard's end. The first shards take the remainder."""
        size, extra = divmod(self.packs, self.shards)
        start, stop = (index * size + min(index, extra) for index in (shard, shard + 1))
        return np.append(np.arange(start, stop, self.block_packs), stop)


def load_array(work: Path, name: str) -> Array:
    """`ids` and `offsets` are the packs; `lengths` and `places` are by sequence id."""
    return np.asarray(np.load(work / f"{name}.npy", mmap_mode="r", allow_pickle=False))


def load_or_make(work: Path, survey: Survey, settings: Settings, seed: int) -> Placement:
    if (work / "placement.json").exists():
        return Placement(**json.loads((work / "placement.json").read_text()))
    placement, packs = _make(survey, settings, seed)
    if survey.layout.tokens is not None:
        _shortest_first(packs.ids, packs.offsets, survey.lengths)
        _save_array(work, "places", _invert(packs.ids, len(survey.lengths)))
    for name, array in {
        "ids": packs.ids,
        "offsets": packs.offsets,
        "lengths": survey.lengths,
    }.items():
        _save_array(work, name, array)
    write_whole(work / "placement.json", json.dumps(asdict(placement)))
    return placement


def _make(survey: Survey, settings: Settings, seed: int) -> tuple[Placement, Packs]:
    layout, target = survey.layout, FORMATS[settings.format]
    fitted = limits.fit_lengths(survey.lengths, settings, survey.padded_width, survey.locate)
    algorithm = choose_algorithm(
        settings.algorithm,
        bert=layout.is_bert,
        max_length=fitted.max_length,
        max_per_pack=settings.max_per_pack,
    )
    per_pack = algorithm.max_per_pack(settings.max_per_pack, bert=layout.is_bert)
    limits.require_storable(survey, settings, fitted, per_pack)
    problem = Problem(Histogram.of(survey.lengths), fitted.max_length, per_pack, settings.effort)
    generator, slots = packing_generator(seed), limits.masked_slots(survey, fitted.max_length)
    packs, bound = make_packs(survey.lengths, problem, algorithm.name, generator)
    if target.masked_budget is not None:
        packs = repack_over_budget(
            packs,
            lengths=survey.lengths,
            masked=survey.masked,
            max_length=fitted.max_length,
            max_per_pack=per_pack,
            budget=target.masked_budget(slots, per_pack),
            generator=generator,
        )
    count = len(packs.offsets) - 1
    if (settings.shards or 0) > count:
        raise MlpackError(
            f"{count:,} packs cannot fill {settings.shards:,} shards", "Lower --shards."
        )
    # What a pack weighs, in tokens: other columns count too, and data without tokens has only its ids.
    weight = (
        max(survey.content_bytes // 8 // count, fitted.max_length)
        if layout.tokens
        else 4 * len(packs.ids) // count
    )
    placement = Placement(
        algorithm=algorithm.name,
        sequences=len(packs.ids),
        tokens=problem.histogram.tokens,
        packs=count,
        lower_bound_packs=bound,
        max_length=fitted.max_length,
        max_per_pack=per_pack,
        masked_slots=slots,
        shards=settings.shards
        or target.default_shards(count, fitted.max_length if layout.tokens else weight * 4),
        block_packs=max(1, min(_MOST_PACKS_A_BLOCK, _SLOTS_A_BLOCK // weight)),
        dropped=fitted.dropped,
        dropped_empty=fitted.empty_dropped,
        truncated=fitted.truncated,
    )
    return placement, packs


def _save_array(work: Path, name: str, array: Array) -> None:
    with written_whole(work / f"{name}.npy") as temporary, temporary.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)  # np.save would hide a full disk behind a count of bytes


@compiled
def _shortest_first(ids: Array, offsets: Array, lengths: Array) -> None:
    """The order inside a pack that NVIDIA's files have. Shell sort: most packs are tiny, a few are not."""
    for pack in range(len(offsets) - 1):
        members = ids[offsets[pack] : offsets[pack + 1]]
        gap = len(members)
        while gap > 1:
            gap = gap // 3 + 1 if gap > 2 else 1
            for index in range(gap, len(members)):
                moving, place = members[index], index
                while place >= gap and lengths[members[place - gap]] > lengths[moving]:
                    members[place] = members[place - gap]
                    place -= gap
                members[place] = moving


@compiled
def _invert(ids: Array, sequences: int) -> Array:
    places = np.full(sequences, -1, np.int32)
    for place in range(len(ids)):
        places[ids[place]] = place
    return places
