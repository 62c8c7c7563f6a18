"""The data that is given to `check` as it was before packing."""

from __future__ import annotations

from functools import cached_property

from mlpack.checks.runs.population import Population
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.kinds import Tokens
from mlpack.sources.lengths import lengths_of
from mlpack.storage import PathLike


class SourceInput:
    def __init__(
        self,
        path: PathLike,
        split: str | None,
        column: str | None,
        samples: int | None,
        *,
        as_is: bool,
    ) -> None:
        """`samples` is the size of the data set, if the user states one."""
        self._tokens = column or TOKENS
        self._source = find_source(path, Tokens(self._tokens), split=split, as_is=as_is)
        self._samples = samples

    @cached_property
    def population(self) -> Population:
        """Built on first use, since it reads all the data and only traces need it."""
        population = Population.of_source(lengths_of(self._source, self._tokens))
        if self._samples not in (None, population.size):
            cause = f"it holds {population.size:,} sequences, but `samples` is {self._samples:,}"
            remedy = "Leave `samples` out, or give the data that the runs read."
            raise MlpackError(cause, remedy, self._source.name)
        return population
