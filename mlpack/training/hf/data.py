"""Find the packs in what a trainer holds, as they were before its constructor prepared them."""

from __future__ import annotations

import secrets
from typing import Any

import pyarrow.compute as pc

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import IGNORED_LABEL, SEQ_LENGTHS
from mlpack.sources.in_memory import is_dataset
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.memory_packs import MemoryPacks
from mlpack.training.ranks import gather


def as_packs(data: Any, name: str, was_filtered: bool = False) -> Any:
    """A `PackedDataset`, or a dict of them. Data that is not packed comes back as it is.

    `was_filtered` says that TRL may have prepared the data, with a `max_length`.
    """
    if isinstance(data, dict):
        return {key: as_packs(each, f"{name}[{key!r}]", was_filtered) for key, each in data.items()}
    if not is_dataset(data) or SEQ_LENGTHS not in data.column_names:
        return data
    if was_filtered:
        data = _unfiltered(data)
    packs = MemoryPacks(data, name)
    if len({checksum for (checksum,) in gather([packs.checksum], None)}) > 1:
        remedy = "Give `pack_dataset` the same data and the same `seed` on every rank."
        raise MlpackError("the ranks hold different packs", remedy, name)
    return packs


def _unfiltered(data: Any) -> Any:
    """TRL's last step hides the packs that have no target. Its table still has them.

    A selection that hides any other pack is the user's own, such as a split, and it stays.
    """
    whole = type(data)(data.data, fingerprint=secrets.token_hex(8))
    if "labels" not in data.column_names or len(whole) == len(data):
        return data
    return whole if _packs_with_targets(whole) == _packs_with_targets(data) == len(data) else data


def _packs_with_targets(data: Any) -> int:
    labels = data.select_columns("labels").with_format("arrow")[:]["labels"]
    is_target = pc.not_equal(pc.list_flatten(labels), IGNORED_LABEL)
    return len(pc.unique(pc.list_parent_indices(labels).filter(is_target)))


def with_masking(data: Any, masking: Any) -> Any:
    """Data that is not packed goes through the trainer's own collator, which masks it."""
    if isinstance(data, dict):
        return {key: with_masking(each, masking) for key, each in data.items()}
    return data.with_masking(masking) if masking and isinstance(data, PackedDataset) else data


def require_packs(data: Any) -> PackedDataset:
    if not isinstance(data, PackedDataset):
        cause = f"`train_dataset` is a {type(data).__name__}, and holds no packs to serve"
        remedy = "Give a PackedDataset, or what mlpack.pack_dataset makes of a datasets.Dataset."
        raise MlpackError(cause, remedy)
    return data
