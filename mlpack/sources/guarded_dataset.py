"""The Hugging Face `Dataset` that `pack_dataset` returns."""

from __future__ import annotations

import copy
from typing import Any

from datasets import Dataset

from mlpack.sequences.columns.layout import POSITION_IDS, SEQ_LENGTHS, TOKENS
from mlpack.sources.loader_guard import refuse_padding_collators


class DatasetOfPacks(Dataset):
    """A `Trainer` drops the column of lengths without a word. This refuses to be served so."""

    def __getitems__(self, keys: list) -> list:
        columns = set(self.column_names)
        if TOKENS in columns:
            has_boundaries = not columns.isdisjoint({SEQ_LENGTHS, POSITION_IDS})
            refuse_padding_collators(of=("transformers",), has_boundaries=has_boundaries)
        return super().__getitems__(keys)

    # The other methods that derive a data set go through one of these, or copy this one.

    def select(self, *args: Any, **kwargs: Any) -> Dataset:
        return _guarded(super().select(*args, **kwargs))

    def map(self, *args: Any, **kwargs: Any) -> Dataset:
        return _guarded(super().map(*args, **kwargs))

    def add_column(self, *args: Any, **kwargs: Any) -> Dataset:
        return _guarded(super().add_column(*args, **kwargs))


def _guarded(derived: Dataset) -> Dataset:
    guarded = copy.copy(derived)
    guarded.__class__ = DatasetOfPacks
    return guarded
