"""The packed data that is given to `check`, and what it tells of the runs that read it."""

from __future__ import annotations

from functools import cached_property

from mlpack.errors import MlpackError
from mlpack.evidence.packed.inspection import inspect_packs
from mlpack.evidence.packed.opened import open_packs
from mlpack.evidence.runs.experiment import PackedFacts
from mlpack.evidence.runs.population import Population
from mlpack.files import PathLike


class PackedInput:
    def __init__(self, path: PathLike, samples: int | None) -> None:
        """`samples` is the size of the data set, if the user states one."""
        self.path = path
        self._samples = samples
        opened = open_packs(path)
        if opened.data is not None and opened.manifest is None:
            opened.data.require_whole()
        self.inspection = inspect_packs(opened)
        is_readable = self.inspection.recount is not None
        self.data = opened.data if is_readable else None
        self.packing = PackedFacts(
            ratio=self.inspection.ratio,
            algorithm=self.inspection.algorithm,
            max_per_pack=self.inspection.limits.max_per_pack.value,
        )

    @cached_property
    def population(self) -> Population:
        """Built on first use, since it takes memory for every sequence and only traces need it."""
        if self.data is None:
            return Population(self._samples)
        population = Population.of_packs(self.data.index)
        # Damaged data may hold another number, and the rules on packs report that.
        if self._samples not in (None, population.size) and not self.inspection.file_faults:
            cause = f"it holds {population.size:,} sequences, but `samples` is {self._samples:,}"
            remedy = "Leave `samples` out, or give the packed data that the runs read."
            raise MlpackError(cause, remedy, self.path)
        return population
