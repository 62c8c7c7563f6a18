"""Generated data sets, and the traces that a simulated loader leaves on them.

A loader takes `(setup, rng, run=, epoch=)` and serves one epoch: places in storage, or `Packs`.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numba
import numpy as np

import mlpack
from mlpack.checks.runs.population import Population
from mlpack.common.arrays import offsets_from, place_in_row, ranges, scramble
from mlpack.formats.containers.generated import wikipedia_lengths
from mlpack.order.traces.trace import Trace
from mlpack.sources.lengths import StoredLengths

MAX_LENGTH = 512
# What a trace's ids are:
PLACES = "places"  # in the files
SHUFFLED = "shuffled"  # places in one large file, which was shuffled into the files
NAMES = "names"


class Packs(NamedTuple):
    ids: np.ndarray
    offsets: np.ndarray
    files: np.ndarray | None = None  # of each pack, if packs are what is stored

    @property
    def total(self):
        return len(self.offsets) - 1

    def in_order(self, order):
        sizes = np.diff(self.offsets)[order]
        ids = self.ids[ranges(self.offsets[order], sizes)]
        return Packs(ids, offsets_from(sizes), None if self.files is None else self.files[order])

    def stored_in(self, files):
        """`files` are arrays of pack numbers."""
        file_of = np.empty(self.total, np.int32)
        file_of[np.concatenate(files)] = np.repeat(np.arange(len(files)), list(map(len, files)))
        return self._replace(files=file_of)


class Data:
    """A data set with the lengths of Wikipedia's BERT examples. Arrays are in stored order."""

    def __init__(self, size, file_count, varied):
        """`varied` files differ up to threefold in size, and explain a tenth of the lengths."""
        rng = np.random.default_rng([size, file_count])
        self.size = size
        shares = rng.uniform(1, 3 if varied else 1, file_count)
        self.file_offsets = np.rint(np.append(0, shares.cumsum()) / shares.sum() * size).astype(int)
        self.file_of = np.repeat(np.arange(file_count), np.diff(self.file_offsets))
        self.files = np.split(np.arange(size), self.file_offsets[1:-1])
        self.difficulty = rng.normal(size=size)
        self.lengths = wikipedia_lengths(size, rng)
        if varied:
            score = rng.normal(size=file_count)[self.file_of] + 3 * rng.normal(size=size)
            self.lengths[np.argsort(score)] = np.sort(self.lengths)

    @cached_property
    def packs(self):
        packs = mlpack.pack_lengths(
            self.lengths, MAX_LENGTH, algorithm="lpfhp", max_per_pack=3, seed=0
        )
        return Packs(packs.ids, packs.offsets)

    @cached_property
    def fixed_order(self):
        """The one order that a faulty loader keeps coming back to."""
        return np.random.default_rng(1).permutation(self.size)

    @cached_property
    def source_ids(self):
        return np.random.default_rng(2).permutation(self.size)


data_of = lru_cache(maxsize=32)(Data)


@dataclass(frozen=True)
class Setup:
    size: int
    batch: int  # rows per step: packs, or sequences
    stop: float  # epochs
    files: int = 500
    varied_files: bool = False
    ids: str = PLACES
    # The optional columns of the traces, and "source" if `check` is given that.
    evidence: frozenset = frozenset({"pack", "epoch"})

    @property
    def data(self):
        return data_of(self.size, self.files, self.varied_files)

    def ids_of(self, places):
        if self.ids == NAMES:
            return scramble(places).view(np.int64) | np.int64(-(2**63))
        return self.data.source_ids[places] if self.ids == SHUFFLED else places

    def population(self):
        if "source" not in self.evidence:
            return Population(self.size)
        if self.ids != SHUFFLED:
            return Population.of_source(StoredLengths(self.data.lengths, self.data.file_offsets))
        lengths = self.data.lengths[np.argsort(self.data.source_ids)]
        return Population.of_source(StoredLengths(lengths, np.array([0, self.size])))


def make_trace(loader, setup, rng, run=0):
    """Run a loader until the step in which it reaches `setup.stop`."""
    columns = {"step": [], "sample": [], "epoch": [], "pack": [], "file": []}
    samples_left = round(setup.stop * setup.size)
    first_step = 0
    epoch = 0
    while samples_left > 0:
        served = loader(setup, rng, run=run, epoch=epoch)
        is_packed = isinstance(served, Packs)
        packs = served if is_packed else Packs(served, np.arange(len(served) + 1))
        steps = math.ceil(np.searchsorted(packs.offsets, samples_left) / setup.batch)
        rows = min(packs.total, steps * setup.batch)
        row_of_sample = np.repeat(np.arange(rows), np.diff(packs.offsets[: rows + 1]))
        places = packs.ids[: len(row_of_sample)]
        columns["step"].append(first_step + row_of_sample // setup.batch)
        columns["sample"].append(places)
        columns["epoch"].append(np.full(len(places), epoch))
        columns["pack"].append(row_of_sample)
        stores_packs = packs.files is not None
        columns["file"].append(
            packs.files[row_of_sample] if stores_packs else setup.data.file_of[places]
        )
        first_step += math.ceil(rows / setup.batch)
        samples_left -= len(places)
        epoch += 1
    if not is_packed:
        del columns["pack"]
    return _as_trace({name: np.concatenate(parts) for name, parts in columns.items()}, setup, run)


def _as_trace(columns, setup, run):
    places = columns["sample"]
    optional = {name: values for name, values in columns.items() if name in setup.evidence}
    if "file" in optional:
        numbers, optional["file"] = np.unique(optional["file"], return_inverse=True)
        optional["file_names"] = tuple(f"shard-{number}.tar" for number in numbers)
    if "difficulty" in setup.evidence:
        optional["covariates"] = {"difficulty": setup.data.difficulty[places]}
    return Trace(
        f"run_{run}",
        step=columns["step"],
        sample=setup.ids_of(places),
        length=setup.data.lengths[places],
        **optional,
    )


@numba.njit(cache=True)
def _through_buffer(stream, size, draws):
    held = stream[:size].copy()
    served = np.empty_like(stream)
    for index in range(len(stream)):
        filled = min(len(held), len(stream) - index)
        slot = int(draws[index] * filled)
        served[index] = held[slot]
        if index + size < len(stream):
            held[slot] = stream[index + size]
        else:
            held[slot] = held[filled - 1]
    return served


def buffered(stream, size, rng):
    """The stream as it leaves a shuffle buffer of this size."""
    return _through_buffer(stream, size, rng.random(len(stream)))


def round_robin(streams):
    turn = place_in_row(np.array([len(stream) for stream in streams]))
    return np.concatenate(streams)[np.argsort(turn, kind="stable")]


def interleaved(files, open_files):
    slots = range(min(open_files, len(files)))
    return round_robin([np.concatenate(files[slot::open_files]) for slot in slots])


def shuffled(files, rng):
    return [files[index] for index in rng.permutation(len(files))]


def shuffled_inside_too(files, rng):
    return [rng.permutation(file) for file in shuffled(files, rng)]


def sorted_in_windows(order, lengths, window):
    return order[np.lexsort((lengths[order], np.arange(len(order)) // window))]
