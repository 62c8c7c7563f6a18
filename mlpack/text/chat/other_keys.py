"""Account for the columns of a row, and the keys of a turn, that are not the chat itself."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from mlpack.common.errors import MlpackError, brief
from mlpack.sequences.columns.meanings import Meaning, meaning_of, says_to_train
from mlpack.text.preparer import Row

_DECIDE_THE_LOSS = (Meaning.LABEL, Meaning.WEIGHT, Meaning.MASK, Meaning.VERDICT)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def is_absent(value: Any) -> bool:
    return value is None or value in ([], {}) or (isinstance(value, str) and not value.strip())


def may_matter(name: str) -> bool:
    """Whether a column's value is needed to account for it."""
    meanings = {meaning_of(name, is_number=flag) for flag in (True, False)}
    return bool(meanings - {None, Meaning.BOOKKEEPING})


def waiver(names: Collection[str]) -> str:
    return f"To go without, pass `ignore={json.dumps(list(names), ensure_ascii=False)}`."


def loss_flag(name: str, value: Any) -> bool | None:
    """Whether this says to train on its turn or row. None if it says nothing of the loss."""
    plain = _unquoted(value)
    # A name of one word, such as `label`, means the same whatever it holds.
    is_number = name.isalpha() or not any(isinstance(leaf, str) for leaf in leaves_of(plain))
    meaning = meaning_of(name, is_number=is_number)
    is_flag = isinstance(plain, int | float) and plain in (0, 1)
    if meaning is Meaning.VERDICT and plain == -1:
        plain, is_flag = 0, True
    if meaning is Meaning.MEDIA and plain != 0:
        remedy = f"Only text can be prepared, so remove such rows. {waiver([name])}"
        raise MlpackError(f"{brief(name)!r} holds media, which needs the model's processor", remedy)
    if meaning not in _DECIDE_THE_LOSS or (meaning is Meaning.VERDICT and not is_flag):
        return None
    flag = says_to_train(name, bool(plain)) if is_flag else None
    if flag is None:
        cause = f"{brief(name)!r} is {meaning}, and mlpack cannot honour {brief(value, 60)!r}"
        remedy = f"To keep a turn out of the loss, give it a weight of 0. {waiver([name])}"
        raise MlpackError(cause, remedy)
    return flag


def require_only_descriptions(columns: Row, chat: Any) -> None:
    """What sounds like more of the conversation must be a copy of something in the `chat`."""
    for name, value in columns.items():
        if loss_flag(name, value) is False:
            cause = f"{brief(name)!r} marks this row as not to be learnt from, as in KTO's data"
            raise MlpackError(cause, f"Keep only the rows with good answers. {waiver([name])}")
        if meaning_of(name, is_number=False) is not Meaning.CONVERSATION:
            continue
        plain = _unquoted(value)
        texts = [leaf.strip() for leaf in leaves_of(plain) if isinstance(leaf, str)]
        said = "\n".join(map(str, leaves_of(chat)))
        if any(text not in said for text in texts):
            cause = f"{brief(name)!r} holds more of the conversation, which is not in its chat"
            raise MlpackError(cause, f"If it belongs there, put it in a turn. {waiver([name])}")


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item)
    elif value is not None:
        yield value


def _unquoted(value: Any) -> Any:
    """CSV has only text, and other tables often hold JSON as text."""
    if isinstance(value, str):
        if value.strip().lower() in _FLAGS:
            return _FLAGS[value.strip().lower()]
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
