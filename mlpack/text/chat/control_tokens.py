"""Keep a chat's text from making turns: only the template writes control tokens.

Where the text names such a token, the name is disguised while the template runs. Then the two
forms change places, for a tokenizer that knows the control tokens only in disguise. A disguise is
as long as its name, so every offset stays.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from mlpack.common.errors import MlpackError
from mlpack.text.chat.conversations import Conversation
from mlpack.text.tokenizer import Backend, Tokenizer

Encoding = Any  # tokenizers.Encoding

_FIRST_DISGUISE = 0x100000  # the last plane is for private use
_BELONGS_IN_CONTENT = re.compile(r"think|thought|reasoning", re.IGNORECASE)


class ControlTokens:
    def __init__(self, tokenizer: Tokenizer, plain_chat: str, ignore: Collection[str]) -> None:
        """They are the special tokens, and the added ones that frame the turns of `plain_chat`."""
        self._tokenizer = tokenizer
        self._backend = tokenizer.backend()
        added = tokenizer.definition["added_tokens"]
        framing = (
            each["content"] for each in added if each["special"] or each["content"] in plain_chat
        )
        names = [
            name
            for name in framing
            if name.strip() and name not in ignore and not _BELONGS_IN_CONTENT.search(name)
        ]
        self._disguises = {
            name: chr(_FIRST_DISGUISE + at) + name[1:] for at, name in enumerate(names)
        }
        self._names = {disguise: name for name, disguise in self._disguises.items()}
        self._any_name = _any_of(names)
        self._any_disguise = re.compile(
            f"[{chr(_FIRST_DISGUISE)}-{chr(_FIRST_DISGUISE + len(names))}]"
        )

    def disguised(self, conversation: Conversation) -> Conversation:
        parts = ("messages", "tools", "documents", "variables")
        return replace(
            conversation, **{name: self._in(getattr(conversation, name)) for name in parts}
        )

    def are_quoted_in(self, text: str) -> bool:
        return self._any_disguise.search(text) is not None

    def revealed(self, text: str) -> str:
        return _any_of(self._names).sub(lambda found: self._names[found[0]], text)

    def encode(self, texts: list[str]) -> tuple[list[list[int]], list[Encoding]]:
        """The ids, and the encodings for their offsets."""
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        ids = [encoding.ids for encoding in encodings]
        for place, text in enumerate(texts):
            if self.are_quoted_in(text):
                ids[place], encodings[place] = self._encode_swapped(text)
        return ids, encodings

    def _in(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._any_name.sub(self._disguise, value)
        if isinstance(value, dict):
            return {self._in(key): self._in(item) for key, item in value.items()}
        return list(map(self._in, value)) if isinstance(value, list) else value

    def _disguise(self, found: re.Match[str]) -> str:
        name = found[0]
        ids, _ = self._encode_swapped(self._disguises[name])
        if self._tokenizer.added_tokens[name] in ids:
            cause = f"the text holds {name!r}, which this tokenizer can only take for that token"
            raise MlpackError(cause, f'Remove it. If it means the token, pass `ignore=["{name}"]`.')
        return self._disguises[name]

    def _encode_swapped(self, text: str) -> tuple[list[int], Encoding]:
        backend, true_ids, either, other_form = self._swapping
        swapped = either.sub(lambda found: other_form[found[0]], text)
        encoding = backend.encode(swapped, add_special_tokens=False)
        return [true_ids.get(each, each) for each in encoding.ids], encoding

    @cached_property
    def _swapping(self) -> tuple[Backend, dict[int, int], re.Pattern[str], dict[str, str]]:
        definition = self._tokenizer.definition
        added = [
            token | {"content": self._disguises.get(token["content"], token["content"])}
            for token in definition["added_tokens"]
        ]
        backend = replace(
            self._tokenizer, definition=definition | {"added_tokens": added}
        ).backend()
        # The library numbers added tokens anew.
        true_ids = {backend.token_to_id(token["content"]): token["id"] for token in added}
        other_form = self._disguises | self._names
        return backend, true_ids, _any_of(other_form), other_form


def _any_of(texts: Collection[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
