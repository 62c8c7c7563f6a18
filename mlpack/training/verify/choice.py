"""Find the collator that a model needs, by trying each with `verify`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from torch import nn

from mlpack.common.arrays import round_up
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import TOKENS, Role
from mlpack.training.collators.collate import BertCollator, CausalCollator, FlatCollator
from mlpack.training.verify.hints import first_position
from mlpack.training.verify.mismatch import Mismatch
from mlpack.training.verify.probes import DataSample
from mlpack.training.verify.runner import Runner
from mlpack.training.verify.verification import Verifier, collate

OurCollator = BertCollator | CausalCollator | FlatCollator

_TOKENS_FOR_DIRECTION = 8  # one token alone would not show which way a model attends


def collator_for(
    model: nn.Module,
    dataset: Any,
    *,
    shifted_labels: bool | None = None,
    ignore: Collection[str] = (),
    pad_to_multiple_of: int | None = None,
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
    refusals: list[MlpackError] = []
    with runner.borrowed():
        verifier = Verifier(runner, sample)
        first = sample.sequences[0].as_served(sample.sequences[0].per_token[TOKENS], ignore)
        flat = FlatCollator(
            first_position=first_position(runner.model),
            pad_id=runner.hints.pad_id,
            shifted_labels=shifted_labels,
            ignore=ignore,
            token_type_ids=runner.takes_segments and first.column(Role.SEGMENT_IDS) is not None,
            model_shifts=verifier.shifts_labels is not False or not first.has_labels,
            pad_to_multiple_of=pad_to_multiple_of,
        )
        try:
            is_causal = runner.is_causal(first.resized(_TOKENS_FOR_DIRECTION))
        except Mismatch as reason:
            raise MlpackError(f"{runner.name}: {reason}", remedy) from reason
        for collator in _candidates(runner, flat, sample, is_causal=is_causal):
            try:
                collate(collator, sample.rows[:1])
            except MlpackError as refusal:  # of a column, for which another may have a place
                refusals.append(refusal)
                continue
            try:
                runner.call(collate(collator, verifier.short.rows()))  # whole, with its labels
                verifier.run(collator)
            except Mismatch as reason:
                reasons.setdefault(type(collator).__name__, str(reason))
            else:
                return collator
    if refusals:
        raise refusals[0]
    if not reasons:
        cause = (
            f"{runner.name} has flash-attention, which takes no mask, and the data has no labels"
        )
        raise MlpackError(cause, "Store labels with the data, or choose SDPA.")
    tried = " ".join(f"With {name}, {reason.rstrip('.')}." for name, reason in reasons.items())
    if (positions := runner.hints.positions) and positions < sample.longest_pack:
        remedy += f" Or try packs of at most {positions:,} tokens, its number of positions."
    raise MlpackError(f"{runner.name} cannot be trained on packs unchanged. {tried}", remedy)


def _candidates(
    runner: Runner, flat: FlatCollator, sample: DataSample, *, is_causal: bool
) -> list[OurCollator]:
    """The quickest comes first."""
    if is_causal:
        flat = flat if flat.model_shifts else replace(flat, multiple_of=1)
        flat_rows = [flat, replace(flat, seq_idx=True)]
        masked_rows = _causal_rows(runner, flat)
    else:
        # Without stored labels, a flat row's would be its tokens.
        flat_rows = [replace(flat, multiple_of=1)] if sample.sequences[0].has_labels else []
        masked_rows = _bidirectional_rows(runner, flat, sample)
    if runner.hints.has_flash_attention:
        return [*flat_rows]
    if is_causal or runner.hints.attends_by_boundaries:
        return [*flat_rows, *masked_rows]
    return [*masked_rows, *flat_rows]


def _causal_rows(runner: Runner, flat: FlatCollator) -> list[OurCollator]:
    rows = CausalCollator(
        first_position=flat.first_position,
        pad_id=flat.pad_id,
        mask_dtype=runner.dtype,
        shifted_labels=flat.shifted_labels,
        ignore=flat.ignore,
        token_type_ids=flat.token_type_ids,
        model_shifts=flat.model_shifts,
        pad_to_multiple_of=flat.pad_to_multiple_of,
    )
    return [rows]


def _bidirectional_rows(
    runner: Runner, flat: FlatCollator, sample: DataSample
) -> list[OurCollator]:
    rows = BertCollator(
        max_length=round_up(sample.longest_pack, flat.pad_to_multiple_of or 1),
        pad_id=flat.pad_id,
        mask_dtype=runner.dtype,
        ignore=flat.ignore,
        first_position=flat.first_position,
    )
    window = runner.hints.sliding_window
    return [rows] if window is None else [replace(rows, window=window), rows]
