"""Find the collator that a model needs, by trying each against the proof."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from mlpack.errors import MlpackError
from mlpack.sequences.layout import TOKENS, Role
from mlpack.training.collators.collate import BertCollator, CausalCollator, FlatCollator
from mlpack.training.verify.probes import DataSample
from mlpack.training.verify.runner import Disproof, Runner
from mlpack.training.verify.verification import Proof, collate

OurCollator = BertCollator | CausalCollator | FlatCollator

_TOKENS_FOR_DIRECTION = 8  # one token alone would not show which way a model attends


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
    reasons: dict[str, str] = {}
    with runner.borrowed():
        proof = Proof(runner, sample)
        first = sample.sequences[0].as_served(sample.sequences[0].per_token[TOKENS], ignore)
        flat = FlatCollator(
            pad_id=runner.hints.pad_id,
            shifted_labels=shifted_labels,
            ignore=ignore,
            token_type_ids=runner.takes_segments and first.column(Role.SEGMENT_IDS) is not None,
            model_shifts=proof.shifts_labels is not False or not first.has_labels,
        )
        try:
            is_causal = runner.is_causal(first.resized(_TOKENS_FOR_DIRECTION))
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
    if (positions := runner.hints.positions) and positions < sample.longest_pack:
        remedy += f" Or try packs of at most {positions:,} tokens, its number of positions."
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
        token_type_ids=flat.token_type_ids,
        model_shifts=flat.model_shifts,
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
    if sample.sequences[0].has_labels:
        yield flat


def _with_first_positions(collators: list[OurCollator], pad_id: int) -> Iterator[OurCollator]:
    """RoBERTa and its kin count positions from just past the padding token."""
    for collator in collators:
        yield collator
        yield replace(collator, first_position=pad_id + 1)
