"""`unpad`: change a model so that it computes only real tokens, once that is verified."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.utils import find_labels

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import SEQ_LENGTHS, TOKENS
from mlpack.training.attention import trunk
from mlpack.training.attention.interface import FlatMask
from mlpack.training.attention.model_parts import hugging_face_model, trunk_of
from mlpack.training.attention.padded import Positions, Rules
from mlpack.training.attention.trunk import TokenCounts, Unpadding
from mlpack.training.collators.collate import FlatCollator
from mlpack.training.collators.pack_info import INFO
from mlpack.training.verify.hints import first_position
from mlpack.training.verify.mismatch import Mismatch
from mlpack.training.verify.padded_batches import PaddedCheck
from mlpack.training.verify.runner import Runner, float_outputs

Model = TypeVar("Model", bound=nn.Module)

COST_OF_MASKS = (
    "With masks, attention costs the square of a whole row, in time and in memory, and the head "
    "runs on every token. Keep the packs short, and give each batch one."
)


def unpad(model: Model) -> Model:
    """Change a Hugging Face model in place so that it computes only real tokens, and return it.

    Its outputs and gradients stay the same, on padded batches and on flat ones. Rows of a padded
    batch that start alike compute that start once. Raises `MlpackError`, and leaves the model as it
    was, if a check on small generated batches shows that it would change.
    """
    own = _only_hugging_face_model(model)
    unpadding = trunk.unpadding_of(model)
    if unpadding is not None and unpadding.is_current and unpadding.rules is not None:
        return model
    # FSDP needs the call to start at its root. A wrapper of the user's has arguments of its own.
    runner = Runner(model if hasattr(model, "get_input_embeddings") else own)
    try:
        if runner.hints.is_encoder_decoder:
            raise Mismatch("it has an encoder and a decoder")
        _verify_and_set_rules(runner, own)
    except Mismatch as reason:
        if unpadding is None or not unpadding.is_current:
            trunk.uninstall(model)
        remedy = f"Train it as it is. For packs, `collator_for` may find masks. {COST_OF_MASKS}"
        raise MlpackError(f"{type(own).__name__} cannot be unpadded: {reason}", remedy) from reason
    return model


def undo_unpad(model: Model) -> Model:
    """Make the model compute as it did before `unpad`, and return it."""
    trunk.uninstall(model)
    return model


def token_counts(model: nn.Module) -> TokenCounts:
    """The tokens of the padded batches that this process has given the model since `unpad`."""
    unpadding = trunk.unpadding_of(model)
    if unpadding is None:
        raise MlpackError("this model is not unpadded", "Call mlpack.hf.unpad(model) first.")
    return unpadding.counts


def switch_on(runner: Runner) -> Unpadding:
    """Put flat attention in place, if batches that are not flat stay as they were."""
    model = runner.model
    unpadding = trunk.unpadding_of(model)
    if unpadding is not None and unpadding.is_current:
        return unpadding
    if getattr(hugging_face_model(model).config, "output_attentions", False):
        raise Mismatch("its configuration asks for the attentions of every batch")
    alone = runner.accepted({TOKENS: _small_flat_batch(runner)[TOKENS], "use_cache": False})
    with runner.borrowed():
        before = float_outputs(runner.call(alone))
        unpadding = trunk.install(model)
        after = float_outputs(runner.call(alone))
    if not all(torch.allclose(after[name], before[name], 1e-2, 1e-5) for name in before):
        raise Mismatch("it computes otherwise once its attention has another name")
    return unpadding


def require_takes_flat_rows(runner: Runner, unpadding: Unpadding) -> None:
    unpadding.has_had_flat_row = False
    with runner.borrowed(), _in_plain_words():
        runner.call(_small_flat_batch(runner))
    if not unpadding.has_had_flat_row:
        raise Mismatch("its head does not pass the boundaries on to its trunk")


def _small_flat_batch(runner: Runner) -> dict[str, Any]:
    collator = FlatCollator(first_position=first_position(runner.model))
    tokens = [token % (runner.hints.vocabulary_size or 1) for token in range(5, 12)]
    batch = collator([{TOKENS: tokens, SEQ_LENGTHS: [len(tokens)]}])
    del batch["labels"], batch[INFO]
    return batch


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except Mismatch as reason:
        if FlatMask.__name__ in str(reason):
            raise Mismatch("its layers apply the mask by themselves") from reason
        raise


def _verify_and_set_rules(runner: Runner, own: PreTrainedModel) -> None:
    outermost = runner.model
    runner, check, is_causal, is_per_token = _check_of(runner, own)
    unpadding = switch_on(runner)
    candidates = list(_candidates(runner, unpadding, is_causal=is_causal))
    with runner.borrowed(), _in_plain_words():
        rules = _first_that_passes(candidates, check, unpadding)
    unpadding.rules = replace(rules, pools_by_padding_id=is_causal and not is_per_token)
    unpadding.counts = TokenCounts()
    trunk.watch_labels(outermost, unpadding)
    try:
        require_takes_flat_rows(runner, unpadding)
    except Mismatch as reason:
        warnings.warn(
            f"Only padded batches gain, and packs keep their masks: {reason}.", stacklevel=3
        )


def _check_of(runner: Runner, own: PreTrainedModel) -> tuple[Runner, PaddedCheck, bool, bool]:
    """What to run and its check, whether it is causal, and whether its head is per token."""
    body = trunk_of(own)
    with suppress(Mismatch), runner.borrowed():
        labels = [name for name in find_labels(type(own)) if name != "labels"]
        check = PaddedCheck(runner, body, labels)
        return runner, check, *check.describe()
    # The head may want other inputs, or a padding token that its trainer has yet to set.
    runner = Runner(body)
    check = PaddedCheck(runner, body, [])
    try:
        with runner.borrowed():
            is_causal, _ = check.describe()
    except Mismatch as reason:
        cause = f"{type(own).__name__} cannot be checked, since on a plain padded batch {reason}"
        remedy = "If it needs a GPU, as flash-attention does, move it there before `unpad`."
        raise MlpackError(cause, remedy) from reason
    return runner, check, is_causal, own.can_generate()


def _candidates(runner: Runner, unpadding: Unpadding, *, is_causal: bool) -> Iterator[Rules]:
    """Those that save the most come first."""
    first = first_position(runner.model)
    kinds = [Positions.BY_COLUMN, Positions.COUNTED]
    if first:
        kinds = [Positions.PAST_PADDING_ID]
    elif runner.can_widen:
        # Counted rows can share at any offset, but only an exact check shows that it is the same.
        kinds.reverse()
    layouts = [*((kind, True) for kind in kinds), (kinds[0], False)]
    may_share = is_causal and unpadding.has_our_attention
    for shares_starts in (True, False) if may_share else (False,):
        for positions, takes_left_padding in layouts:
            yield Rules(
                positions=positions,
                first_position=first,
                takes_left_padding=takes_left_padding,
                is_causal=is_causal,
                shares_starts=shares_starts,
                scales_positions=runner.hints.scales_positions,
            )


def _first_that_passes(candidates: list[Rules], check: PaddedCheck, unpadding: Unpadding) -> Rules:
    for rules in candidates:
        flattened = partial(_under, rules, unpadding)
        try:
            check.require_equal(flattened, is_left_padded=rules.takes_left_padding)
        except Mismatch:
            if rules is candidates[-1]:
                raise
        else:
            check.require_equal_on_long_rows(flattened)
            break
    return rules


@contextmanager
def _under(rules: Rules, unpadding: Unpadding) -> Iterator[None]:
    unpadding.rules, unpadding.counts = rules, TokenCounts()
    try:
        yield
    finally:
        unpadding.rules = None
    if unpadding.counts.computed == unpadding.counts.given:
        raise Mismatch("its trunk is not given tokens and their mask alone")


def _only_hugging_face_model(model: nn.Module) -> PreTrainedModel:
    own = hugging_face_model(model)
    inside = set(own.modules())
    if any(isinstance(each, PreTrainedModel) and each not in inside for each in model.modules()):
        cause = f"{type(model).__name__} holds several Hugging Face models"
        raise MlpackError(cause, "Call `unpad` on each.")
    return own
