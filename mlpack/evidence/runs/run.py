"""One run's trace, boiled down to what the rules need, so that the trace can be let go."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, run_offsets, scramble
from mlpack.evidence.runs.length_effects import LengthProfile, length_profile
from mlpack.evidence.runs.pack_sample import ASSUMED_PACK_SIZE, sample_packs
from mlpack.evidence.runs.passes import Pass, summarise_pass
from mlpack.evidence.runs.population import Population
from mlpack.evidence.runs.step_gaps import StepGap, first_gap
from mlpack.evidence.runs.tally import Tally, tally_run
from mlpack.evidence.runs.traced_packs import PackMismatches, compare_packs
from mlpack.traces.trace import Trace

_MAX_EPOCHS_MEASURED = 256  # for order; coverage is exact in all of them
_MAX_PLACE = 2**40  # a larger id is a hash or a key, and not a place in the data set
_ROWS_FOR_DEVIATION = 100_000


class StepTokens(NamedTuple):
    """The lengths of the first epoch, for the report's chart."""

    totals: Array  # of each step
    deviation: float  # of one sequence's length


@dataclass(frozen=True)
class Run:
    path: str
    planned: bool
    rows: int
    tally: Tally
    pack_mismatches: PackMismatches | None  # None without packed data to compare with
    step_gap: StepGap | None
    full_steps: Array  # the samples in each step that is surely full
    packs_per_step: float | None
    passes: tuple[Pass, ...]
    length_profiles: Mapping[int, LengthProfile]  # by epoch
    step_tokens: StepTokens | None
    has_lengths: bool


class _PackSizes(NamedTuple):
    typical: float  # of the pack that a typical sequence is in
    packs_per_step: float | None = None


def measure_run(
    trace: Trace, number: int, population: Population, finished_epochs: int | None = None
) -> Run:
    """`number` is the run's place in its experiment."""
    rows = len(trace.step)
    first_id = population.first_id(trace.sample)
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
        trace = replace(trace, length=population.packs.length_of[trace.sample])

    is_full = _is_full_step(step_numbers, trace, epochs)
    full_steps = np.diff(step_offsets)[is_full]
    pack_sizes = _pack_sizes(trace, step_numbers[is_full], full_steps)
    id_range = _id_range(trace, population, first_id)

    passes = []
    profiles = {}
    step_tokens = None
    for epoch in range(0, len(epochs), 1 + len(epochs) // _MAX_EPOCHS_MEASURED):
        part = trace.take(epochs[epoch])
        steps = run_offsets(part.step)
        summary = summarise_pass(
            part, steps, run=number, epoch=epoch, pack_size=pack_sizes.typical, id_range=id_range
        )
        passes.append(summary)
        if part.length is None:
            continue
        profile = length_profile(part.length, steps, part.pack)
        if profile is not None:
            profiles[epoch] = profile
        if epoch == 0:
            step_tokens = _step_tokens(part.length, steps)

    return Run(
        path=trace.path,
        planned=trace.planned,
        rows=rows,
        tally=tally,
        pack_mismatches=mismatches,
        step_gap=first_gap(step_numbers),
        full_steps=full_steps,
        packs_per_step=pack_sizes.packs_per_step,
        passes=tuple(passes),
        length_profiles=profiles,
        step_tokens=step_tokens,
        has_lengths=trace.length is not None,
    )


def _with_pack_ids(trace: Trace, population: Population) -> Trace:
    """Give the trace pack ids that differ between ranks, its own or else the real ones."""
    if trace.pack is not None and trace.rank is not None:  # each rank may number its packs from 0
        return replace(trace, pack=scramble(trace.pack) + trace.rank.astype(np.uint64))
    if trace.pack is None and population.packs is not None:
        pack_of = population.packs.pack_of
        return replace(trace, pack=pack_of[trace.sample.clip(0, len(pack_of) - 1)])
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
        steps_vary = len(full_steps) > 0 and np.ptp(full_steps) > 0
        return _PackSizes(ASSUMED_PACK_SIZE if steps_vary else 1)
    sample = sample_packs(run_offsets(trace.step), trace.pack)
    typical = float((np.diff(sample.offsets) ** 2).sum() / len(sample.rows))
    step_of_pack = trace.step[sample.rows[sample.offsets[:-1]]]
    in_full_steps = step_of_pack[np.isin(step_of_pack, full_step_numbers)]
    if not len(in_full_steps):
        return _PackSizes(typical)
    return _PackSizes(typical, len(in_full_steps) / len(np.unique(in_full_steps)))


def _id_range(trace: Trace, population: Population, first_id: int | None) -> int | None:
    """One more than the last id, if ids are places in the data set."""
    if population.size is not None:
        return None if first_id is None else first_id + population.size
    if not len(trace.sample) or trace.sample.min() < 0:
        return None
    highest = int(trace.sample.max())
    return highest + 1 if highest < _MAX_PLACE else None


def _step_tokens(lengths: Array, steps: Array) -> StepTokens:
    stride = 1 + len(lengths) // _ROWS_FOR_DEVIATION
    totals = np.add.reduceat(lengths, steps[:-1], dtype=np.int64)
    return StepTokens(totals, float(lengths[::stride].std()))
