"""One run's trace, boiled down to what the rules need, so that the trace can be let go."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlpack.checks.coverage.step_gaps import Ranks, StepGap, count_ranks, first_gap
from mlpack.checks.coverage.tally import CoverageTally, tally_run
from mlpack.checks.coverage.traced_packs import PackMismatches, compare_packs
from mlpack.checks.randomness.pass_lengths import EpochLengths, PassLengths
from mlpack.checks.randomness.passes import Pass, measure_pass
from mlpack.checks.randomness.storage import Storage
from mlpack.checks.runs.cut_off import CutOff, as_named_by, find_cut_off, without_longer
from mlpack.checks.runs.pack_sample import SAMPLED_ROWS, sample_packs
from mlpack.checks.runs.population import Population
from mlpack.common.arrays import Array, run_offsets, scramble
from mlpack.order.traces.trace import Trace

_MIN_SHARE_UNEVEN = 0.2  # of the steps differ in size from the last, where they are made of packs
_MAX_EPOCHS_MEASURED = 256  # for order; coverage is exact in all of them


@dataclass(frozen=True)
class TracedRun:
    path: str
    planned: bool
    rows: int
    steps: int
    tally: CoverageTally
    pack_mismatches: PackMismatches | None  # None without packed data to compare with
    step_gap: StepGap | None
    ranks: Ranks
    full_steps: Array  # the samples in each step that is surely full
    packs_per_step: float | None
    passes: tuple[Pass, ...]
    lengths: tuple[EpochLengths, ...]  # of each pass
    cut_off: CutOff | None
    data_size: int | None  # less what the cut-off drops


class _PackSizes(NamedTuple):
    typical: float  # of the pack that a typical sequence is in
    packs_per_step: float | None = None


def measure_run(
    trace: Trace, number: int, population: Population, finished_epochs: int | None = None
) -> TracedRun:
    """`number` is the run's place in its experiment."""
    rows = len(trace.step)
    ranks = count_ranks(trace.rank)
    first_id = population.first_id(trace.sample)
    population = as_named_by(trace, population, first_id)
    cut_off = find_cut_off(trace, population, first_id)
    population = without_longer(population, cut_off)
    step_offsets = run_offsets(trace.step)
    step_numbers = trace.step[step_offsets[:-1]]
    has_own_packs = trace.pack is not None
    tally, trace, epochs = tally_run(
        _with_pack_ids(trace, population), population, first_id, finished_epochs
    )

    mismatches = None
    if population.packs is not None and epochs:
        as_traced = trace if has_own_packs else replace(trace, pack=None)
        mismatches = compare_packs(as_traced, population.packs)
    if trace.length is None or population.packs is not None:
        trace = replace(trace, length=population.lengths_of(trace.sample, first_id))

    is_full = _is_full_step(step_numbers, trace, epochs)
    full_steps = np.diff(step_offsets)[is_full]
    pack_sizes = _pack_sizes(trace, step_numbers[is_full], full_steps)
    storage = Storage.of(trace, tally.seen, population, first_id)
    measured = [
        _measure_epoch(
            _without_repeats(trace.take(epochs[epoch]), tally),
            run=number,
            epoch=epoch,
            pack_size=pack_sizes.typical,
            storage=storage,
            cut_off=cut_off,
        )
        for epoch in range(0, len(epochs), 1 + len(epochs) // _MAX_EPOCHS_MEASURED)
    ]

    return TracedRun(
        path=trace.path,
        planned=trace.planned,
        rows=rows,
        steps=len(step_numbers),
        tally=tally,
        pack_mismatches=mismatches,
        step_gap=first_gap(step_numbers),
        ranks=ranks,
        full_steps=full_steps,
        packs_per_step=pack_sizes.packs_per_step,
        passes=tuple(summary for summary, _ in measured),
        lengths=tuple(lengths for _, lengths in measured),
        cut_off=cut_off,
        data_size=population.size,
    )


def _without_repeats(trace: Trace, tally: CoverageTally) -> Trace:
    """Copies of a sample would pass for samples that are alike in length."""
    if not tally.repeats:
        return trace
    _, first_rows = np.unique(trace.sample, return_index=True)
    return trace.take(np.sort(first_rows))


def _measure_epoch(
    trace: Trace,
    *,
    run: int,
    epoch: int,
    pack_size: float,
    storage: Storage,
    cut_off: CutOff | None,
) -> tuple[Pass, EpochLengths]:
    steps = run_offsets(trace.step)
    one, kept = measure_pass(trace, steps, storage, run=run, epoch=epoch, pack_size=pack_size)
    return one, PassLengths(trace, one, kept, storage, cut_off).measure()


def _with_pack_ids(trace: Trace, population: Population) -> Trace:
    """Give the trace pack ids that differ between ranks, its own or else the real ones."""
    if trace.pack is not None and trace.rank is not None:  # each rank may number its packs from 0
        return replace(trace, pack=scramble(trace.pack) + trace.rank.astype(np.uint64))
    if trace.pack is None and population.packs is not None:
        return replace(trace, pack=population.packs.pack_of(trace.sample))
    return trace


def _is_full_step(step_numbers: Array, trace: Trace, epochs: list[Array | slice]) -> Array:
    """An epoch's last step may be short, and its first may be the padded one."""
    first_steps = []
    last_steps = []
    for rows in epochs:
        steps = trace.step[rows]
        first_steps.append(steps[0])
        last_steps.append(steps[-1])
    is_not_last = ~np.isin(step_numbers, last_steps)
    is_not_last[-1] = False
    is_inner = is_not_last & ~np.isin(step_numbers, first_steps)
    # A very short trace cannot spare its first step.
    return is_inner if is_inner.sum() > 1 else is_not_last


def _pack_sizes(trace: Trace, full_step_numbers: Array, full_steps: Array) -> _PackSizes:
    if trace.pack is None or not len(trace.step):
        return _PackSizes(_largest_unseen_packs(trace, full_steps))
    sample = sample_packs(run_offsets(trace.step), trace.pack)
    typical = float((np.diff(sample.offsets) ** 2).sum() / len(sample.rows))
    step_of_pack = trace.step[sample.rows[sample.offsets[:-1]]]
    in_full_steps = step_of_pack[np.isin(step_of_pack, full_step_numbers)]
    if not len(in_full_steps):
        return _PackSizes(typical)
    return _PackSizes(typical, len(in_full_steps) / len(np.unique(in_full_steps)))


def _largest_unseen_packs(trace: Trace, full_steps: Array) -> float:
    """A pack is no larger than its step, nor than a row of a sequence's like."""
    if np.count_nonzero(np.diff(full_steps)) <= _MIN_SHARE_UNEVEN * len(full_steps):
        return 1.0
    if trace.length is None or not len(trace.length):
        return float(full_steps.mean())
    some = trace.length[:: 1 + len(trace.length) // SAMPLED_ROWS]
    return max(1.0, min(float(full_steps.mean()), float(np.mean(some.max() // some.clip(1)))))
