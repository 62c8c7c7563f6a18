"""What a batch says about its sequences, for a trace and for weighting a loss."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from mlpack.common.arrays import Array, offsets_from, row_sums
from mlpack.sequences.columns.layout import IGNORED_LABEL, PIECE_OFFSETS, SAMPLE_IDS, SEQ_LENGTHS
from mlpack.training.datasets.pack_batch import SOURCES, PackBatch
from mlpack.training.ranks import gather

INFO = "packing"  # the key of the PackInfo in a batch
_UNKNOWN_ID = -1


@dataclass  # not frozen, since Lightning sets the fields of a copy as it moves a batch
class PackInfo:
    """`batch["packing"]`. Each array has one value per sequence, unless it says otherwise."""

    sample_ids: Array
    pack_ids: Array
    lengths: Array
    labels: Array  # how many of its tokens have one
    class_labels: Array | None = None
    loss_weights: Array | None = None  # per token; None unless some weight is stored
    # The stored numbers that the collator did not use, per token or per sequence.
    columns: Mapping[str, Array] = field(default_factory=dict)
    offsets: Array | None = None  # in data that was split, where each piece starts
    sources: Array | None = None  # in a blend, each sequence's set, within which its ids count
    first_labels: Array | None = None  # where a collator has put -100 in their place
    token_places: Array | None = None  # in a flat row that has padding, each real token's

    @classmethod
    def of(cls, rows: PackBatch, labels: Array | None = None, **extras: Any) -> PackInfo:
        """`labels` has one value per token. `extras` are the fields that have defaults."""
        lengths, offsets = rows.columns[SEQ_LENGTHS]
        if SAMPLE_IDS in rows.columns:
            sample_ids = rows.columns[SAMPLE_IDS].values
        else:
            sample_ids = np.full(len(lengths), _UNKNOWN_ID)
        if labels is None:
            label_counts = np.zeros_like(lengths)
        else:
            label_counts = row_sums(labels != IGNORED_LABEL, offsets_from(lengths))
        return cls(
            sample_ids=sample_ids,
            pack_ids=np.repeat(rows.packs, np.diff(offsets)),
            lengths=lengths,
            labels=label_counts,
            offsets=_values_of(rows, PIECE_OFFSETS),
            sources=_values_of(rows, SOURCES),
            **extras,
        )

    @property
    def trace_columns(self) -> dict[str, Array]:
        """What a trace needs besides the ids, the packs and the lengths."""
        columns = {"offset": self.offsets, "source": self.sources}
        return {name: values for name, values in columns.items() if values is not None}

    def token_weights(self) -> torch.Tensor:
        """For each real token, 1 over its sequence's labels, so that sequences weigh alike."""
        return torch.from_numpy(np.repeat(1 / np.maximum(self.labels, 1), self.lengths))


def _values_of(rows: PackBatch, name: str) -> Array | None:
    return rows.columns[name].values if name in rows.columns else None


class StepCounts(NamedTuple):
    sequences: int
    labelled_sequences: int
    labels: int
    tokens: int


def step_counts(batches: Iterable[Mapping[str, Any]], group: Any = None) -> StepCounts:
    """Totals over one optimizer step's batches, on all ranks of the data-parallel `group`.

    Divide a batch's summed loss by one of these. Multiply by the number of ranks too, where their
    gradients are averaged, as `DistributedDataParallel` does.
    """
    infos: list[PackInfo] = [batch[INFO] for batch in batches]
    own = StepCounts(
        sequences=sum(len(info.lengths) for info in infos),
        labelled_sequences=sum(int(np.count_nonzero(info.labels)) for info in infos),
        labels=sum(int(info.labels.sum()) for info in infos),
        tokens=sum(int(info.lengths.sum()) for info in infos),
    )
    return StepCounts(*np.sum(gather(own, group), axis=0).tolist())
