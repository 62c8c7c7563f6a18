"""Hints from a Hugging Face configuration. They say what to try, and never decide the result."""

from __future__ import annotations

import re
from typing import Any

from torch import nn

_WINDOW = re.compile(r"window(_size)?$|local_attention|chunk_size|original_max_position")
_ROW_LIMIT = re.compile(r"^(max_position_embeddings|n_positions|max_seq_len)$")
_LONG = 301  # tokens, where the configuration names no window: past the usual hidden ones
_LONGEST_SPAN = 1 << 14  # longer windows would make the check cost more than a training step


def unadapted(model: Any) -> nn.Module:
    """The model under PEFT's wrapper, if it has one."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def first_position(model: nn.Module) -> int:
    """RoBERTa and its kin keep a position for padding, and count from just past it."""
    for name, module in model.named_modules():
        padding = getattr(module, "padding_idx", None)
        if "position" in name.rpartition(".")[2] and isinstance(padding, int):
            return padding + 1
    return 0


class Hints:
    def __init__(self, model: Any) -> None:
        config: Any = getattr(model, "config", None)
        self._config = config.get_text_config() if hasattr(config, "get_text_config") else config
        self._settings: dict[str, Any] = dict(getattr(self._config, "__dict__", {}))

    @property
    def pad_id(self) -> int:
        """Padding is masked, so any token that the model knows will do."""
        pad_id = self._whole_number("pad_token_id") or 0
        return pad_id if 0 <= pad_id < (self.vocabulary_size or 1) else 0

    @property
    def vocabulary_size(self) -> int | None:
        return self._whole_number("vocab_size")

    @property
    def mask_id(self) -> int | None:
        """The token that stands for a masked one."""
        token = self._whole_number("mask_token_id")
        return token if token is not None and 0 <= token < (self.vocabulary_size or 0) else None

    def special_ids(self) -> list[int]:
        named = [self._whole_number(name) for name in self._settings if name.endswith("_token_id")]
        return [self.pad_id, *(token for token in named if token is not None)]

    @property
    def scales_positions(self) -> bool:
        """By the highest one in the batch."""
        return re.search("dynamic|longrope", str(self._settings.get("rope_parameters"))) is not None

    @property
    def has_segments(self) -> bool:
        return bool(self._whole_number("type_vocab_size"))

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(getattr(self._config, "is_encoder_decoder", False))

    @property
    def has_flash_attention(self) -> bool:
        """It needs half precision, and takes no mask."""
        return "flash" in self._attention

    @property
    def attends_by_boundaries(self) -> bool:
        """Then a flat row costs what its sequences cost."""
        return self.has_flash_attention or self._attention.startswith("mlpack")

    @property
    def _attention(self) -> str:
        return str(getattr(self._config, "_attn_implementation", ""))

    @property
    def sliding_window(self) -> int | None:
        return self._whole_number("sliding_window") or None

    @property
    def positions(self) -> int | None:
        """Past so many, a model fails, or scales its positions for the whole batch."""
        return min(self._spans(_ROW_LIMIT), default=None)

    def length_past_windows(self, longest: int = _LONGEST_SPAN) -> int:
        """Past each window that a sequence of `longest` tokens would meet."""
        # An encoder's window reaches half its width to either side.
        windows = [span for span in self._spans(_WINDOW) if span // 2 < longest]
        # Half as long again, so that many tokens have keys outside the window.
        return max([_LONG, *(span + span // 2 for span in windows)])

    def row_spans(self) -> list[int]:
        """Sizes that a model may count from the start of the row, and not of the sequence."""
        chunks = self._spans(re.compile("chunk_size"))
        # Without rotary positions, the limit is often the size of a table or a stored mask.
        return chunks if self._settings.get("rope_parameters") else chunks + self._spans(_ROW_LIMIT)

    def _spans(self, pattern: re.Pattern[str]) -> list[int]:
        spans = [self._whole_number(name) for name in self._settings if pattern.search(name)]
        return [span for span in spans if span is not None and 0 < span <= _LONGEST_SPAN]

    def _whole_number(self, name: str) -> int | None:
        try:
            value = getattr(self._config, name)
        except Exception:  # not only AttributeError: a setting that varies by layer raises its own
            return None
        return value if type(value) is int else None
