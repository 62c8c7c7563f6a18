"""`unpad`: change a model so that it computes only real tokens, once that is verified."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
import torch
from torch import nn

from mlpack.errors import MlpackError
from mlpack.sequences.layout import SEQ_LENGTHS, TOKENS
from mlpack.training.attention import trunk
from mlpack.training.collators.collate import FlatCollator
from mlpack.training.data.examples import Example
from mlpack.training.verify.hints import first_position
from mlpack.training.verify.runner import Disproof, Runner
from mlpack.training.verify.verification import verify

Model = TypeVar("Model", bound=nn.Module)

COST_OF_MASKS = (
    "With masks, attention costs the square of a whole row, in time and in memory, and the head "
    "runs on every token. Keep the packs short, and give each batch one."
)


def unpad(model: Model) -> Model:
    """Make a Hugging Face model attend within each sequence of a flat batch, and return it."""
    runner = Runner(model)
    length = min(runner.hints.length_past_windows(), (runner.hints.positions or 1 << 30) - 2)
    tokens = np.random.default_rng(0).integers(4, 50, length + 20)
    rows = [{TOKENS: tokens, SEQ_LENGTHS: [length, 20]}]
    try:
        switch_on(model, Example({TOKENS: tokens[:9]}, {}, None))
        verify(model, FlatCollator(first_position=first_position(model)), rows)
    except (Disproof, MlpackError) as reason:
        trunk.uninstall(model)
        raise MlpackError(f"{runner.name} cannot be unpadded: {reason}", COST_OF_MASKS) from reason
    return model


def switch_on(model: nn.Module, example: Example) -> None:
    """Put flat attention in place, if it runs, and batches that are not flat stay as they were."""
    unpadding = trunk.unpadding_of(model)
    if unpadding is not None and unpadding.is_current:
        return
    runner = Runner(model)
    alone = runner.inputs_alone(example)
    flat = FlatCollator(first_position=first_position(model))
    row = flat([{TOKENS: example.per_token[TOKENS], SEQ_LENGTHS: [len(example)]}])
    with runner.borrowed():
        before = runner.outputs(alone)
        trunk.install(model)
        try:
            if not torch.allclose(runner.outputs(alone), before, rtol=1e-2, atol=1e-5):
                raise Disproof("it computes otherwise once its attention has another name")
            runner.call({name: row[name] for name in row.keys() - {"labels", "packing"}})
        except Disproof:
            trunk.uninstall(model)
            raise
