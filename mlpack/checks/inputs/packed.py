"""The packed data that is given to `check`, and what it tells of the runs that read it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, partial
from typing import TypeVar

from mlpack.checks.packs.inspection import inspect_packs
from mlpack.checks.packs.opened import open_packs
from mlpack.checks.runs.experiment import PackedFacts
from mlpack.checks.runs.population import Population
from mlpack.checks.runs.real_packs import RealPacks
from mlpack.common.errors import MlpackError
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.blend import require_blendable, shares_of, weights_of_packs
from mlpack.sources.packed.data import PackedData
from mlpack.storage import PathLike

_Value = TypeVar("_Value")


class PackedInput:
    def __init__(
        self, path: PathLike, samples: int | None, *, expects_traces: bool, as_is: bool
    ) -> None:
        """`samples` is the size of the data set, if the user states one."""
        self.path = path
        self._samples = samples
        opened = open_packs(path, as_is=as_is)
        if opened.data is not None and opened.manifest is None:
            opened.data.require_whole()
        self._real_packs = None
        on_read = None
        data = opened.data
        if expects_traces and data is not None and data.packs_have_ids and not data.has_pieces:
            self._real_packs = RealPacks(data)  # from the recount's pass
            on_read = partial(self._note_packs, data)
        self.inspection = inspect_packs(opened, on_read=on_read)
        is_readable = self.inspection.recount is not None
        self.data = opened.data if is_readable else None
        self.packing = PackedFacts(
            ratio=self.inspection.ratio,
            algorithm=self.inspection.algorithm,
            max_per_pack=self.inspection.limits.max_per_pack.value,
        )

    @property
    def tokens_per_pack(self) -> float:
        """Any number will do for data that cannot be read, since no run is then judged."""
        recount = self.inspection.recount
        return recount.tokens / recount.packs if recount and recount.tokens else 1

    @cached_property
    def population(self) -> Population:
        """Built on first use, since it takes memory for every sequence and only traces need it."""
        if self.data is None or self.inspection.recount is None:
            return Population(self._samples)
        packs = RealPacks.read(self.data) if self._real_packs is None else self._real_packs.finish()
        population = Population.of_packs(packs, self.inspection.recount.length_counts)
        # Damaged data may hold another number, and the rules on packs report that.
        whole = self.data.manifest.whole_sequences if self.data.manifest else None
        if self._samples not in (None, population.size, whole) and not self.inspection.file_faults:
            cause = f"it holds {population.size:,} sequences, but `samples` is {self._samples:,}"
            remedy = "Leave `samples` out, or give the packed data that the runs read."
            raise MlpackError(cause, remedy, self.path)
        return population

    def _note_packs(self, data: PackedData, file: int, row: int, packs: Batch) -> None:
        if self._real_packs is None:
            return
        try:
            block = data.index_block(file, row, packs)
        except MlpackError:  # the recount goes on; `population` meets this again if it is needed
            self._real_packs = None
        else:
            self._real_packs.add(block, block.ids)


class PackedInputs:
    """None, one, or the sets of a blend."""

    def __init__(
        self,
        paths: list[PathLike],
        *,
        samples: int | None,
        weights: Iterable[float] | None,
        weights_of: str,
        expects_traces: bool,
        as_is: bool,
    ) -> None:
        self.is_blend = len(paths) > 1
        if self.is_blend and samples is not None:
            raise MlpackError("a blend has a size for each set", "Leave `samples` out.")
        if weights is not None and not paths:
            raise MlpackError("`weights` is for a blend", "Give each of its sets as `packed`.")
        declared = None if weights is None else shares_of(weights, len(paths))
        self.sets = [
            PackedInput(path, samples, expects_traces=expects_traces, as_is=as_is) for path in paths
        ]
        of_packs = weights_of_packs(
            declared, weights_of, lambda: [each.tokens_per_pack for each in self.sets]
        )
        self.shares = None if of_packs is None else shares_of(of_packs, len(paths))
        self.readable = [each.data for each in self.sets if each.data is not None]
        require_blendable(self.readable)

    @property
    def packing(self) -> PackedFacts:
        """Of a blend, what holds for all its sets together."""
        facts = [each.packing for each in self.sets]
        if not self.is_blend:
            return facts[0] if facts else PackedFacts()
        ratio = None
        if self.shares is not None and all(each.ratio for each in facts):
            ratio = sum(
                share * (each.ratio or 0) for share, each in zip(self.shares, facts, strict=True)
            )
        return PackedFacts(
            ratio=ratio,
            algorithm=_if_shared([each.algorithm for each in facts]),
            max_per_pack=_if_shared([each.max_per_pack for each in facts]),
        )


def _if_shared(values: list[_Value]) -> _Value | None:
    return values[0] if len(set(values)) == 1 else None
