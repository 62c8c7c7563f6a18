"""Find the packs in what a trainer holds, as they were before its constructor prepared them."""

from __future__ import annotations

import secrets
from typing import Any

from mlpack.errors import MlpackError
from mlpack.sequences.layout import SEQ_LENGTHS
from mlpack.sources.in_memory import is_dataset
from mlpack.trainers.memory_packs import MemoryPacks
from mlpack.training.dataset import PackedDataset
from mlpack.training.ranks import gather


def as_packs(data: Any, name: str, was_filtered: bool = False) -> Any:
    """A `PackedDataset`, or a dict of them. Data that is not packed comes back as it is.

    `was_filtered` says that TRL has prepared the data, with a `max_length`.
    """
    if isinstance(data, dict):
        return {key: as_packs(each, f"{name}[{key!r}]", was_filtered) for key, each in data.items()}
    if not is_dataset(data) or SEQ_LENGTHS not in data.column_names:
        return data
    if was_filtered:
        # TRL's last step hides the packs that have no target. Its table still has them.
        data = type(data)(data.data, fingerprint=secrets.token_hex(8))
    packs = MemoryPacks(data, name)
    if len({checksum for (checksum,) in gather([packs.checksum], None)}) > 1:
        remedy = "Give `pack_dataset` the same data and the same `seed` on every rank."
        raise MlpackError("the ranks hold different packs", remedy, name)
    return packs


def require_packs(data: Any) -> PackedDataset:
    if not isinstance(data, PackedDataset):
        cause = f"`train_dataset` is a {type(data).__name__}, and holds no packs"
        raise MlpackError(cause, "Give a PackedDataset, or the result of mlpack.pack_dataset.")
    return data
