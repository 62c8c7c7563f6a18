"""Runs that mix several sets of packed data, as three kinds of evidence."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness.mix import Mix, measure_mix
from mlpack.checks.runs.experiment import Experiment, PackedFacts, with_short_labels
from mlpack.checks.runs.population import Population
from mlpack.checks.runs.run import TracedRun, measure_run
from mlpack.checks.runs.set_passes import with_passes_as_epochs
from mlpack.common.arrays import Array, row_of_value, run_offsets
from mlpack.common.errors import MlpackError
from mlpack.order.traces.piece_numbers import with_piece_numbers
from mlpack.order.traces.trace import Trace
from mlpack.sources.packed.data import PackedData


class BlendedSet(NamedTuple):
    data: PackedData
    population: Population

    @property
    def sequences(self) -> int:
        assert self.population.size is not None
        return self.population.size


@dataclass(frozen=True)
class Blend:
    names: tuple[str, ...]
    shares: tuple[float, ...] | None  # as declared
    mixes: tuple[Mix, ...]  # of each run
    token_shares: tuple[Array, ...]  # likewise


class BlendedRuns(NamedTuple):
    blend: Blend
    steps: Experiment  # true in its steps and packs alone
    sets: list[Experiment]  # each with only its own samples, and its passes as epochs


def measure_blend(
    traces: Iterable[Trace],
    sets: Sequence[BlendedSet],
    *,
    shares: Sequence[float] | None,
    batch_size: float | None,
    packing: PackedFacts,
    finished_epochs: int | None,
) -> BlendedRuns:
    mixes = []
    token_shares = []
    whole_runs: list[TracedRun] = []
    set_runs: list[list[TracedRun]] = [[] for _ in sets]
    for trace in traces:
        rows = _rows_by_set(trace, len(sets))
        parts = [
            with_piece_numbers(trace.take(own), each.data)
            for own, each in zip(rows, sets, strict=True)
        ]
        packs, pack_sizes = _real_packs(parts, rows, sets)
        mixes.append(_mix_of(trace, pack_sizes, len(sets)))
        tokens = np.array([_tokens_in(part, each) for part, each in zip(parts, sets, strict=True)])
        token_shares.append(tokens / max(tokens.sum(), 1))
        whole_runs.append(measure_run(_as_steps(trace, packs), len(whole_runs), Population()))

        progress = [len(own) / each.sequences for own, each in zip(rows, sets, strict=True)]
        for source, part in enumerate(parts):
            if len(part.step):
                run = _measure_set(part, len(set_runs[source]), sets[source], finished_epochs)
                # Only the slowest set ends an epoch. Any other may be anywhere when the run stops.
                if progress[source] > min(progress):
                    run = replace(run, tally=replace(run.tally, short_tail=None))
                set_runs[source].append(run)
        del trace, parts  # before the next one is read

    names = tuple(each.data.name for each in sets)
    return BlendedRuns(
        blend=Blend(
            names, None if shares is None else tuple(shares), tuple(mixes), tuple(token_shares)
        ),
        steps=Experiment(with_short_labels(whole_runs), Population(), batch_size, packing),
        sets=[
            Experiment(with_short_labels(runs), each.population, None, PackedFacts())
            for runs, each in zip(set_runs, sets, strict=True)
        ],
    )


def _rows_by_set(trace: Trace, sets: int) -> list[Array]:
    assert trace.source is not None
    if (highest := int(trace.source.max())) >= sets:
        cause = f"it has the source {highest}, but the {sets} sets that were given count from 0"
        raise MlpackError(cause, "Give every set of the blend as `packed`, in order.", trace.path)
    order = np.argsort(trace.source, kind="stable")
    return np.split(order, np.searchsorted(trace.source[order], np.arange(1, sets)))


def _real_packs(
    parts: list[Trace], rows: list[Array], sets: Sequence[BlendedSet]
) -> tuple[Array, Array]:
    """For each row, its pack's number through all sets, and that pack's size."""
    numbers = np.empty(sum(map(len, rows)), np.int64)
    sizes = np.empty(len(numbers), np.int32)
    earlier = 0
    for part, own, each in zip(parts, rows, sets, strict=True):
        real = each.population.packs
        assert real is not None
        packs = real.pack_of(part.sample)  # another rule reports strangers
        numbers[own] = earlier + packs
        sizes[own] = real.sizes[packs]
        earlier += len(real.sizes)
    return numbers, sizes


def _tokens_in(part: Trace, each: BlendedSet) -> int:
    lengths = each.population.lengths_of(part.sample, first_id=None)
    return 0 if lengths is None else int(lengths.sum(dtype=np.int64))


def _mix_of(trace: Trace, pack_sizes: Array, sets: int) -> Mix:
    assert trace.source is not None
    offsets = run_offsets(trace.step)
    cells = row_of_value(offsets) * sets + trace.source
    packs = np.bincount(cells, weights=1 / pack_sizes, minlength=(len(offsets) - 1) * sets)
    return measure_mix(trace.path, trace.step[offsets[:-1]], packs.reshape(-1, sets))


def _as_steps(trace: Trace, packs: Array) -> Trace:
    """With every row a sample of its own, since the sets' ids overlap and their passes differ."""
    return Trace(
        trace.path,
        step=trace.step,
        sample=np.arange(len(trace.step)),
        epoch=trace.epoch,
        rank=trace.rank,
        pack=packs,
        planned=trace.planned,
    )


def _measure_set(
    part: Trace, number: int, each: BlendedSet, finished_epochs: int | None
) -> TracedRun:
    # In a set that was not split, the column of offsets holds only zeros.
    passes = with_passes_as_epochs(replace(part, offset=None), each.sequences)
    return measure_run(passes, number, each.population, finished_epochs)
