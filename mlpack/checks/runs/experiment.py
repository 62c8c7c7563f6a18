"""Several runs of one experiment, as the rules on order, coverage and batch size see them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from mlpack.checks.randomness.agreement import Pair, compare_passes
from mlpack.checks.randomness.passes import Pass
from mlpack.checks.randomness.units import Units, find_units
from mlpack.checks.runs.logged import LoggedSize, Pairing
from mlpack.checks.runs.population import Population
from mlpack.checks.runs.run import TracedRun, measure_run
from mlpack.order.traces.trace import Trace


@dataclass(frozen=True)
class PackedFacts:
    """What the packed data says of itself. Without packed data, nothing is known."""

    ratio: float | None = None
    algorithm: str | None = None
    max_per_pack: int | None = None  # 0 for no limit


@dataclass(frozen=True)
class Experiment:
    runs: tuple[TracedRun, ...]
    population: Population
    batch_size: float | None  # as declared
    packing: PackedFacts
    plans_set_aside: tuple[str, ...] = ()  # planned orders that were given as a submission's runs
    pairing: Pairing | None = None  # with a submission's logs

    @cached_property
    def size(self) -> int | None:
        """Of the data set: as given, or as shown by a run that went through it more than once."""
        if self.population.size:  # less what a cut-off leaves out
            return max((run.data_size or 0 for run in self.runs), default=self.population.size)
        tallies = [run.tally for run in self.runs]
        sizes = [tally.seen for tally in tallies if tally.epochs > 1 and not tally.padding_assumed]
        return max(sizes, default=None)

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        return tuple(one for run in self.runs for one in run.passes)

    @property
    def first_epochs(self) -> list[Pass]:
        return [one for one in self.passes if one.epoch == 0]

    @cached_property
    def units(self) -> Units:
        return find_units(self.first_epochs, self.size)

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        """Compared on first use, since the open division has no rule that needs them."""
        return compare_passes(self.passes, self.size)


def measure_experiment(
    traces: Iterable[Trace],
    population: Population,
    *,
    batch_size: float | None = None,
    packing: PackedFacts | None = None,
    finished_epochs: int | None = None,
    logged_size: LoggedSize | None = None,
) -> Experiment:
    """Each trace is one run. Given a generator, only one trace is in memory at a time."""
    runs: list[TracedRun] = []
    for trace in traces:
        if not (runs or population.size) and logged_size is not None:
            population = Population(logged_size.size_for(trace))
        runs.append(measure_run(trace, len(runs), population, finished_epochs))
        del trace  # before the next one is read
    return Experiment(with_short_labels(runs), population, batch_size, packing or PackedFacts())


def with_short_labels(runs: list[TracedRun]) -> tuple[TracedRun, ...]:
    """Label each run by the part of its path that tells it from the others."""
    if not runs:
        return ()
    folders = [os.path.dirname(os.path.abspath(run.path)) for run in runs]
    common_folder = os.path.commonpath(folders)
    labelled = []
    for run in runs:
        label = os.path.relpath(run.path, common_folder)
        passes = tuple(replace(one, label=label) for one in run.passes)
        labelled.append(replace(run, passes=passes))
    return tuple(labelled)
