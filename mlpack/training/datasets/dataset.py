"""Random access to packs, for `torch.utils.data.DataLoader`."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.targets import target_columns
from mlpack.sources.loader_guard import refuse_padding_collators
from mlpack.sources.manifest import TokenizerRecord
from mlpack.sources.packed.blend import open_sets
from mlpack.storage import PathLike, explaining_os_errors, snapshot
from mlpack.training.datasets.blended_sets import BlendedSets
from mlpack.training.datasets.masking import Masking
from mlpack.training.datasets.pack_batch import EMPTY, Joined, PackBatch
from mlpack.training.datasets.stored_set import OnlinePack, StoredSet


class PackedDataset(Dataset):
    """Item `i` is pack `i`, as a dict of arrays with the columns of the Parquet form.

    Item -1 is an empty row. The first use builds a memory-mapped cache under `cache_dir`, by
    default `~/.cache/mlpack`. Data in which no token is a target is refused, unless
    `require_targets` is false.

    Several sets in `packed` stand one after another, for `PackSampler` to blend.
    """

    def __init__(
        self,
        packed: PathLike | Iterable[PathLike],
        *,
        cache_dir: PathLike | None = None,
        column: str | None = None,
        require_targets: bool = True,
        files_as_is: bool = False,
    ) -> None:
        with snapshot(), explaining_os_errors(None):
            opened = open_sets(packed, column, as_is=files_as_is)
            sets = [StoredSet.of(data, cache_dir) for data in opened]
        for each in sets:
            if require_targets and not each.has_targets():
                cause = f"no token is a target, by {' and '.join(target_columns(each.layout))}"
                remedy = (
                    "Correct the data, or pass `require_targets=False` if it is not for training."
                )
                raise MlpackError(cause, remedy, each.name)
        self._serve(sets)

    def _serve(self, sets: list[StoredSet]) -> None:
        self._sets = sets
        self._stored = sets[0] if len(sets) == 1 else BlendedSets(sets)
        self.max_length = _loosest([each.max_length for each in sets])
        self.max_per_pack = _loosest([each.max_per_pack for each in sets])
        self.multiple_of = sets[0].multiple_of
        self._masking: Masking | None = None
        for each in sets:
            if each.multiple_of != self.multiple_of:
                cause = f"its `multiple_of` is {each.multiple_of}, and not {self.multiple_of}"
                raise MlpackError(cause, "Pack all the sets with the same.", each.name)

    def with_masking(self, collator: Any) -> PackedDataset:
        """The same packs, with fresh masks and `labels` whenever they are fetched.

        `collator` is transformers' `DataCollatorForLanguageModeling`, which draws them.
        """
        masked = copy.copy(self)
        masked._masking = Masking(collator)
        return masked

    @property
    def sequences(self) -> int:
        return sum(self.sequences_by_set)

    @property
    def ratio(self) -> float:
        """Sequences per pack."""
        return self.sequences / len(self)

    @property
    def packs_by_set(self) -> list[int]:
        return [len(each) for each in self._sets]

    @property
    def sequences_by_set(self) -> list[int]:
        return [len(each.ids) for each in self._sets]

    def tokens_per_pack(self) -> list[float]:
        """Each set's mean."""
        return [int(each.pack_lengths.sum()) / len(each) for each in self._sets]

    def stored_lengths(self) -> Array:
        """Each sequence's length, in stored order."""
        return _joined([each.lengths for each in self._sets])

    def stored_pack_lengths(self) -> Array:
        """Each pack's tokens, in stored order."""
        return _joined([each.pack_lengths for each in self._sets])

    def stored_ids(self) -> Array:
        """Each sequence's sample id, in stored order."""
        return _joined([each.ids for each in self._sets])

    def source_order(self) -> Array:
        """The stored places of the sequences, in the order that they had before packing."""
        orders = []
        for first, each in zip(
            offsets_from(np.array(self.sequences_by_set)), self._sets, strict=False
        ):
            keys = [each.ids] if each.piece_offsets is None else [each.piece_offsets, each.ids]
            orders.append(first + np.lexsort(keys))
        return _joined(orders)

    def tokenizers(self) -> list[TokenizerRecord]:
        """What `prepare` recorded, for each set that came from it."""
        return [each.tokenizer for each in self._sets if each.tokenizer is not None]

    def lengths_in(self, indices: Sequence[Any]) -> Joined:
        """The lengths of these packs' sequences, and each pack's offset among them."""
        return self._stored.lengths_in(indices)

    def __len__(self) -> int:
        return sum(self.packs_by_set)

    def __getitem__(self, index: int | OnlinePack) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[Any]) -> PackBatch:
        """DataLoader calls this with a whole batch."""
        refuse_padding_collators(of=("transformers", "trl"))  # TRL's would pass the loss masks over
        are_stored = len(indices) > 0 and not isinstance(indices[0], OnlinePack)
        if are_stored and not EMPTY <= min(indices) <= max(indices) < len(self):
            raise IndexError(f"packs are numbered from 0 to {len(self) - 1}")
        batch = replace(self._stored.fetch(indices), multiple_of=self.multiple_of)
        return batch if self._masking is None else self._masking.apply(batch)


def _loosest(limits: list[int | None]) -> int | None:
    """None is a limit that is unknown, and 0 is none at all."""
    known = [limit for limit in limits if limit is not None]
    if len(known) < len(limits):
        return None
    return 0 if 0 in known else max(known)


def _joined(arrays: list[Array]) -> Array:
    """One may be mapped and large, so it is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
