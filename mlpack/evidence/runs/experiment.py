"""Several runs of one experiment. Each trace is measured and let go, so only one is in memory at a time."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlpack.arrays import Array, run_offsets, scramble
from mlpack.evidence.runs.length_effects import LengthProfile, length_profile, sampled_packs
from mlpack.evidence.runs.pairs import Pair, choose_pairs, compare
from mlpack.evidence.runs.passes import Pass, summarise_pass
from mlpack.evidence.runs.population import Population
from mlpack.evidence.runs.tally import Tally, split_packs_in, tally_run
from mlpack.traces.trace import Trace

_MOST_EPOCHS_MEASURED = 256  # for order; coverage is exact in all of them
_ASSUMED_PACK_SIZE = 3  # where steps vary in size but the trace does not show the packs


@dataclass
class Run:
    path: str
    planned: bool
    rows: int
    tally: Tally
    has_lengths: bool
    pack_fault: str | None
    step_gap: tuple[int, int] | None
    full_steps: Array  # the samples in each
    packs_per_step: float | None = None
    profiles: dict[int, LengthProfile] = field(default_factory=dict)  # by epoch
    passes: list[Pass] = field(default_factory=list)
    step_tokens: Array | None = None  # of the first epoch, for the report's picture
    length_spread: float = 0.0


@dataclass
class Experiment:
    runs: list[Run]
    population: Population
    batch_size: float | None = None
    ratio: float | None = None  # of the packed data
    algorithm: str | None = None

    @classmethod
    def of(
        cls, traces: Iterable[Trace], population: Population, batch_size: float | None = None
    ) -> Experiment:
        runs: list[Run] = []
        for trace in traces:
            runs.append(_measure(trace, len(runs), population))
            del trace  # before the next one is read
        paths = [os.path.abspath(run.path) for run in runs]
        for run, path in zip(
            runs, paths, strict=True
        ):  # messages name runs by what tells them apart
            label = os.path.relpath(
                path, os.path.commonpath([os.path.dirname(other) for other in paths])
            )
            run.passes = [replace(one, label=label) for one in run.passes]
        return cls(runs, population, batch_size)

    @cached_property
    def size(self) -> int | None:
        """Of the data set: as given, or as shown by a run that went through it more than once."""
        return self.population.size or max(
            (
                run.tally.seen
                for run in self.runs
                if run.tally.epochs > 1 and not run.tally.padding_assumed
            ),
            default=None,
        )

    @cached_property
    def passes(self) -> list[Pass]:
        return [one for run in self.runs for one in run.passes]

    @cached_property
    def pairs(self) -> list[Pair]:
        return [compare(first, second, self.size) for first, second in choose_pairs(self.passes)]


def _measure(trace: Trace, number: int, population: Population) -> Run:
    rows, first_id, traced_packs = (
        len(trace.step),
        population.first_id(trace.sample),
        trace.pack is not None,
    )
    if traced_packs and trace.rank is not None:  # each rank may number its packs from 0
        trace = replace(trace, pack=scramble(trace.pack) + trace.rank.astype(np.uint64))  # type: ignore[arg-type]
    steps = run_offsets(trace.step)
    step_numbers = trace.step[steps[:-1]]
    if population.pack_of is not None and not traced_packs:
        trace = replace(
            trace, pack=population.pack_of[trace.sample.clip(0, len(population.pack_of) - 1)]
        )
    tally, trace, epochs = tally_run(trace, population, first_id)
    pack_fault = None
    if population.length_of is not None and len(trace.step):
        pack_fault = split_packs_in(
            trace if traced_packs else replace(trace, pack=None), population
        )
        trace = replace(trace, length=population.length_of[trace.sample])
    full = _full_steps(step_numbers, [trace.step[rows][[0, -1]] for rows in epochs])
    run = Run(
        trace.path,
        trace.planned,
        rows,
        tally,
        trace.length is not None,
        pack_fault,
        _gap(step_numbers),
        np.diff(steps)[full],
    )
    unit = _pack_size(run, trace, step_numbers[full])
    id_range = None if first_id is None or population.size is None else population.size + first_id
    if population.size is None and len(trace.step) and trace.sample.min() >= 0:
        id_range = int(trace.sample.max()) + 1 if trace.sample.max() < 2**40 else None
    for epoch in range(0, len(epochs), 1 + len(epochs) // _MOST_EPOCHS_MEASURED):
        _measure_epoch(run, trace.take(epochs[epoch]), (number, epoch), unit, id_range)
    return run


def _measure_epoch(
    run: Run, trace: Trace, which: tuple[int, int], unit: float, id_range: int | None
) -> None:
    steps = run_offsets(trace.step)
    run.passes.append(summarise_pass(trace.path, *which, trace.sample, steps, unit, id_range))
    if trace.length is None:
        return
    if (profile := length_profile(trace.length, steps, trace.pack)) is not None:
        run.profiles[which[1]] = profile
    if run.step_tokens is None:
        run.step_tokens = np.add.reduceat(trace.length, steps[:-1], dtype=np.int64)
        run.length_spread = float(trace.length[:: 1 + len(trace.length) // 100_000].std())


def _full_steps(step_numbers: Array, epoch_ends: list[Array]) -> Array:
    """Which steps are surely full: an epoch's last may be short and, where it is the padded one, its first."""
    firsts, lasts = np.array(epoch_ends, np.int64).reshape(-1, 2).T
    full = ~np.isin(step_numbers, lasts)
    full[-1] = False
    inner = full & ~np.isin(step_numbers, firsts)
    return inner if inner.sum() > 1 else full


def _pack_size(run: Run, trace: Trace, full_numbers: Array) -> float:
    """The size of the pack that a typical sequence is in. Also notes the packs in a full step."""
    if trace.pack is None or not len(trace.step):
        return _ASSUMED_PACK_SIZE if len(run.full_steps) and np.ptp(run.full_steps) else 1
    rows, bounds, _ = sampled_packs(run_offsets(trace.step), trace.pack)
    pack_steps = trace.step[rows[bounds[:-1]]]
    if len(counted := pack_steps[np.isin(pack_steps, full_numbers)]):
        run.packs_per_step = len(counted) / len(np.unique(counted))
    return float((np.diff(bounds) ** 2).sum() / len(rows))


def _gap(step_numbers: Array) -> tuple[int, int] | None:
    strides = np.diff(step_numbers)
    if not len(strides) or np.median(strides) != strides.min() or strides.max() == strides.min():
        return None
    first = int(np.argmax(strides > strides.min()))
    return int(step_numbers[first]), int(step_numbers[first + 1])
