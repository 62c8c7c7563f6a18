"""All that decides token ids, as plain data, so that a worker can tokenize without transformers."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any

import orjson

from mlpack.common.errors import MlpackError, brief

Backend = Any  # tokenizers.Tokenizer, from an optional package


def import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise _missing_extra(error) from None


def version_of_extra(package: str) -> str:
    try:
        return metadata.version(package)
    except ImportError as error:
        raise _missing_extra(error) from None


def _missing_extra(error: ImportError) -> MlpackError:
    cause = f"preparing text needs tokenizers and transformers ({brief(error)})"
    return MlpackError(cause, "Install mlpack with the extra `text`.")


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    definition: dict[str, Any]  # as in a tokenizer.json, without truncation or padding
    special_tokens: dict[str, str]  # by role, such as eos_token
    splits_special_tokens: bool  # whether their names in a text are ordinary text
    chat_templates: dict[str, str]  # by name; nearly always there is only "default"

    def sha256(self) -> str:
        return hashlib.sha256(orjson.dumps(vars(self), option=orjson.OPT_SORT_KEYS)).hexdigest()

    def vocabulary(self) -> dict[str, int]:
        listed = self.definition["model"]["vocab"]
        if not isinstance(listed, dict):  # Unigram lists each token with its score
            listed = {token: number for number, (token, _) in enumerate(listed)}
        return listed | self.added_tokens

    @property
    def added_tokens(self) -> dict[str, int]:
        return {token["content"]: token["id"] for token in self.definition["added_tokens"]}

    def special_id(self, role: str) -> int | None:
        token = self.special_tokens.get(role)
        return None if token is None else self.vocabulary().get(token)

    def backend(self) -> Backend:
        tokenizers = import_extra("tokenizers")
        backend = tokenizers.Tokenizer.from_str(orjson.dumps(self.definition).decode())
        model = self.definition["model"]
        if model["type"] == "Unigram":
            # The library's JSON parser can miss a score's last bit, which decides ties.
            scores = [tuple(entry) for entry in model["vocab"]]
            backend.model = tokenizers.models.Unigram(
                scores, model["unk_id"], model["byte_fallback"]
            )
        backend.encode_special_tokens = self.splits_special_tokens
        return backend
