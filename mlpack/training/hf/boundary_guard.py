"""Stop a trainer's own code from giving a model packs without their boundaries.

`verify` sees a loss once, before training. This sees every step, and a teacher model too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from transformers import PreTrainedModel

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import POSITION_IDS, TOKENS
from mlpack.training.attention.model_parts import parameters_of, trunk_of
from mlpack.training.attention.padded import MASK
from mlpack.training.collators.pack_info import INFO


class BoundaryGuard:
    def __init__(self) -> None:
        self._batch: Mapping[str, Any] | None = None
        self._noted: WeakSet[nn.Module] = WeakSet()
        self._hooks: dict[nn.Module, Any] = {}

    @contextmanager
    def noting_models(self) -> Iterator[None]:
        """Remember each Hugging Face model that runs meanwhile, wherever a loss keeps it."""

        def note(module: nn.Module, _: Any) -> None:
            if isinstance(module, PreTrainedModel):
                self._noted.add(module)

        with nn.modules.module.register_module_forward_pre_hook(note):
            yield

    def watch(self, trainer: Any) -> None:
        """Those, and each that the trainer holds, until `close`."""
        held = [value for value in vars(trainer).values() if isinstance(value, nn.Module)]
        for model in (*self._noted, *held):
            if any(isinstance(each, PreTrainedModel) for each in model.modules()):
                trunk = trunk_of(model)
                if trunk not in self._hooks:
                    hook = trunk.register_forward_pre_hook(self._check, with_kwargs=True)
                    self._hooks[trunk] = hook

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()

    @contextmanager
    def on(self, batch: Mapping[str, Any]) -> Iterator[None]:
        packs = batch[INFO].pack_ids if INFO in batch else []
        # A flat row, or any pack, holds more than one sequence.
        has_boundaries = len(packs) > min(len(batch.get(TOKENS, ())), len(set(packs)))
        self._batch = dict(batch) if has_boundaries else None
        try:
            yield
        finally:
            self._batch = None

    @torch.compiler.disable
    def _check(self, trunk: Any, args: tuple, kwargs: dict[str, Any]) -> None:
        batch = self._batch
        if batch is None:
            return
        names = parameters_of(trunk)
        inputs = dict(zip(names, args, strict=False)) | kwargs
        rows = inputs.get("inputs_embeds") if inputs.get(TOKENS) is None else inputs[TOKENS]
        if rows is None or rows.shape[:2] != batch[TOKENS].shape:
            return
        given = {name for name, value in inputs.items() if value is not None}
        if MASK in batch:
            is_kept = MASK in given and (POSITION_IDS in given or POSITION_IDS not in names)
        else:
            # With a mask or a cache, transformers does not look for boundaries in the positions.
            has_cache = inputs["use_cache"] if "use_cache" in given else _caches_by_default(trunk)
            is_found = "cu_seq_lens_q" in given or not has_cache
            is_kept = POSITION_IDS in given and MASK not in given and is_found
        if not is_kept:
            cause = (
                f"the trainer's own code gives {type(trunk).__name__} a batch of packs without "
                "its boundaries, so the sequences would attend to each other"
            )
            raise MlpackError(cause, "Pass all the batch's inputs on, as in model(**inputs).")


def _caches_by_default(trunk: Any) -> bool:
    return getattr(trunk.config.get_text_config(), "use_cache", False)
