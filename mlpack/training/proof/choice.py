"""Find the collator that a model needs, by trying each against the proof."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from mlpack.errors import MlpackError
from mlpack.sequences.layout import Role
from mlpack.training.collate import BertCollator, CausalCollator, FlatCollator
from mlpack.training.proof.probes import DataSample
from mlpack.training.proof.runner import Disproof, Runner
from mlpack.training.proof.verification import Proof, collate

OurCollator = BertCollator | CausalCollator | FlatCollator


def collator_for(
    model: nn.Module,
    dataset: Any,
    *,
    shifted_labels: bool | None = None,
    ignore: Collection[str] = (),
) -> OurCollator:
    """A collator that passes `verify` with this model and data, or else `MlpackError` and why.

    Its batches work as `model(**batch)` once `packing` is taken out. The options are the
    collators' own.
    """
    runner = Runner(model)
    remedy = "Train it on padded batches, a sequence to a row."
    if runner.hints.is_encoder_decoder:
        raise MlpackError(
            f"{runner.name} has an encoder and a decoder, and a pack feeds one", remedy
        )
    sample = DataSample(dataset)
    flat = FlatCollator(pad_id=runner.hints.pad_id, shifted_labels=shifted_labels, ignore=ignore)
    reasons: dict[str, str] = {}
    with runner.borrowed():
        proof = Proof(runner, sample)
        try:
            is_causal = runner.is_causal(proof.short.sequences[0])
        except Disproof as reason:
            raise MlpackError(f"{runner.name}: {reason}", remedy) from reason
        kinds = _for_decoder(runner, flat) if is_causal else _for_encoder(runner, flat, sample)
        for collator in _with_first_positions(list(kinds), runner.hints.pad_id):
            try:
                runner.call(collate(collator, proof.short.rows()))  # whole, with its labels
                proof.run(collator)
            except Disproof as reason:
                reasons.setdefault(type(collator).__name__, str(reason))
            else:
                return collator
    tried = " ".join(f"With {name}, {reason.rstrip('.')}." for name, reason in reasons.items())
    raise MlpackError(f"{runner.name} cannot be trained on packs unchanged. {tried}", remedy)


def _for_decoder(runner: Runner, flat: FlatCollator) -> Iterator[OurCollator]:
    """A flat row comes first: it has no padding, and variable-length kernels take it."""
    yield flat
    yield replace(flat, seq_idx=True)
    yield CausalCollator(
        pad_id=flat.pad_id,
        mask_dtype=runner.dtype,
        shifted_labels=flat.shifted_labels,
        ignore=flat.ignore,
    )


def _for_encoder(runner: Runner, flat: FlatCollator, sample: DataSample) -> Iterator[OurCollator]:
    rows = BertCollator(
        max_length=sample.longest_pack,
        pad_id=flat.pad_id,
        mask_dtype=runner.dtype,
        ignore=flat.ignore,
    )
    if runner.hints.sliding_window is not None:
        yield replace(rows, window=runner.hints.sliding_window)
    yield rows
    # Flash-attention takes no mask. Without stored labels, a flat row's would be its tokens.
    first = sample.sequences[0]
    if first.masked_ids is not None or first.column(Role.LABELS) is not None:
        yield flat


def _with_first_positions(collators: list[OurCollator], pad_id: int) -> Iterator[OurCollator]:
    """RoBERTa and its kin count positions from just past the padding token."""
    for collator in collators:
        yield collator
        yield replace(collator, first_position=pad_id + 1)
