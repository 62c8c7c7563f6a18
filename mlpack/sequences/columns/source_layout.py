"""Give each column of unpacked data its place. What has none is refused, or the user is told."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from mlpack.common.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.columns.facts import ColumnFacts
from mlpack.sequences.columns.layout import (
    BERT_COLUMNS,
    MASKED_LM_COLUMNS,
    Layout,
    Role,
    changes_training,
    has_masked_lm,
    is_usually_per_token,
)
from mlpack.sequences.columns.targets import Shift

_TOKEN_WORDS = {"input", "ids", "tokens", "token"}
_SIDES = {"prompt", "completion", "response", "answer", "chosen", "rejected", "j", "k"}
_DECODER = "decoder_"
_OTHER_IDS = re.compile(r"(?P<prefix>.+_)input_ids|(?P<side>target|tgt|trg)(s|_ids|_tokens)?")
_PADDING_MASK = re.compile(r"((key_)?pad(ding)?|att(e?n(tion)?)?)_?masks?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class SourceColumns:
    """What a pass over all rows of unpacked data showed about its columns."""

    path: str  # of the first file
    rows: int
    schema: pa.Schema
    left_out: Collection[str]  # masks of ones, which packs do not store
    is_padded: bool  # in any row
    facts: Mapping[str, ColumnFacts]
    shifts: Mapping[str, Shift]  # of the columns of labels
    locate: Callable[[int], tuple[str, str]]  # from a row to its file and its place

    def odd_row_error(self, name: str, cause: str, remedy: str) -> MlpackError:
        return MlpackError(cause, remedy, *self.locate(self.facts[name].odd_row))


def layout_of_source(
    columns: SourceColumns,
    *,
    tokens: str,
    per_token: Collection[str],
    per_sequence: Collection[str],
) -> Layout:
    """A list column is per token if it lines up with the tokens, and with their padding.

    `per_sequence` keeps any column whole. `per_token` makes a row that differs an error, and
    overrules what the values suggest.
    """
    _require_known(columns, [*per_token, *per_sequence])
    _require_no_pairs(columns, tokens, settled=[*per_token, *per_sequence])
    _require_known_mask(columns, settled=[*per_token, *per_sequence])
    stored = [name for name in columns.schema.names if name not in columns.left_out]
    masked_lm = has_masked_lm(stored)
    if masked_lm:
        _require_whole_examples(columns)
    special = (tokens, *MASKED_LM_COLUMNS) if masked_lm else (tokens,)
    whole = {*per_sequence, *_of_other_sequences(columns, tokens)} - set(per_token)
    joined = [tokens]
    listed = []
    for name in stored:
        if name in special:
            continue
        if name not in whole and _is_per_token(name, columns, insisted=name in per_token):
            joined.append(name)
        else:
            listed.append(name)
    return Layout(tokens, per_token=tuple(joined), per_sequence=tuple(listed), masked_lm=masked_lm)


def notes_on_columns(
    columns: SourceColumns, layout: Layout, *, per_sequence: Collection[str]
) -> Iterator[str]:
    """`per_sequence` are the columns that the user has placed, and needs no word on."""
    for name in layout.per_sequence:
        facts = columns.facts[name]
        if name in per_sequence:
            continue
        if facts.aligned == columns.rows:
            yield (
                f"{name} is as wide as the tokens but not padded with them, so it is kept whole, "
                f"per sequence. To cut it with the tokens, pass --per-token {name}."
            )
        elif facts.longest > 1 and changes_training(name, columns.schema.field(name).type):
            yield (
                f"{name} does not line up with the tokens, so it is kept whole, per sequence. "
                "mlpack's collators refuse it."
            )
    masks = Role.PADDING_MASK.find_all(columns.left_out)
    missing = columns.rows - sum(columns.facts[name].present for name in masks)
    if masks and missing:
        yield f"Rows without {masks[0]} ({missing:,} in all) are taken to have no padding."


def _require_known(columns: SourceColumns, wanted: list[str]) -> None:
    known = columns.schema.names
    for name in wanted:
        if name not in known:
            remedy = f"Choose from: {brief(', '.join(known), 300)}."
            raise MlpackError(f"there is no column {name!r}", remedy, columns.path)


def _of_other_sequences(columns: SourceColumns, tokens: str) -> list[str]:
    """The columns that go with other token ids, which the inputs' mask says nothing of."""
    names = columns.schema.names
    matches = (_OTHER_IDS.fullmatch(name) for name in names if name != tokens)
    prefixes = (
        {match["prefix"] or match["side"] for match in matches if match}
        if columns.is_padded
        else set()
    )
    if any(name.startswith(_DECODER) for name in names):
        prefixes |= {_DECODER, *Role.LABELS.value}
    return [name for name in names if name.startswith(tuple(prefixes))]


def _require_known_mask(columns: SourceColumns, *, settled: Collection[str]) -> None:
    if Role.PADDING_MASK.find(columns.schema.names):
        return
    for name in filter(_PADDING_MASK.fullmatch, columns.schema.names):
        if name not in settled:
            cause = f"{name} seems to mark the padding, and such a name is used both ways"
            remedy = (
                "Store it as attention_mask, with 1 for a token and 0 for padding. "
                f'If it marks something else, pass `per_token=["{name}"]`.'
            )
            raise MlpackError(cause, remedy, columns.path)


def _side_of(name: str) -> str | None:
    """Of an example that is stored in parts, such as `chosen_ids` or `input_ids_rejected`."""
    rest = set(re.split(r"[\W_]+", name.lower())) - _TOKEN_WORDS
    return rest.pop() if len(rest) == 1 and rest <= _SIDES else None


def _require_no_pairs(columns: SourceColumns, tokens: str, *, settled: Collection[str]) -> None:
    """Beside whole sequences, a prompt or an answer is only a leftover of tokenizing."""
    others = [
        field.name
        for field in columns.schema
        if field.name != tokens and _side_of(field.name) and ragged.is_integer_list(field.type)
    ]
    has_rejected = any(_side_of(name) == "rejected" for name in others)
    if not others or set(others) & set(settled) or not (has_rejected or _side_of(tokens)):
        return
    cause = (
        f"these rows are pairs: {tokens} is only one part of each, "
        f"and {', '.join(others)} would never be trained on"
    )
    remedy = (
        "Join each prompt with its answer in one column of tokens. "
        f'To pack {tokens} alone, pass `per_sequence=["{others[-1]}"]`.'
    )
    raise MlpackError(cause, remedy, columns.path)


def _require_whole_examples(columns: SourceColumns) -> None:
    for name in (*BERT_COLUMNS, *Role.NEXT_SENTENCE_LABEL.value):
        if name in columns.facts and (missing := columns.rows - columns.facts[name].present):
            cause = f"{name} is missing from {missing:,} of {columns.rows:,} rows"
            remedy = "Give pretraining examples that all have the same features."
            raise MlpackError(cause, remedy, columns.path)


def _is_per_token(name: str, columns: SourceColumns, *, insisted: bool) -> bool:
    facts = columns.facts[name]
    if facts.aligned == columns.rows:
        if insisted:
            return True
        if facts.has_content_in_padding(name):
            return False
        _require_unshifted(name, columns)
        return True
    if insisted or _must_line_up(name, facts):
        fault = (
            "is missing" if facts.aligned == facts.present else "does not have one value per token"
        )
        cause = (
            f"{name} {fault} here, so it does not line up with the tokens "
            f"in {columns.rows - facts.aligned:,} of {columns.rows:,} rows"
        )
        remedy = f'Correct those rows, or keep the column as it is with `per_sequence=["{name}"]`.'
        raise columns.odd_row_error(name, cause, remedy)
    return False


def _must_line_up(name: str, facts: ColumnFacts) -> bool:
    if not facts.present:
        return False
    if name in Role.LOSS_MASK.value or name in Role.PADDING_MASK.value:
        return True
    if facts.longest <= 1 or not is_usually_per_token(name):  # a class may be a list of one
        return False
    if facts.aligned == facts.present:  # without its labels, a row would be trained on whole
        return name in Role.LABELS.value
    # What lines up in most rows is damaged in the rest, and not meant per sequence.
    return 2 * facts.aligned >= facts.present


def _require_unshifted(name: str, columns: SourceColumns) -> None:
    if name in columns.shifts and columns.shifts[name].is_shown(columns.rows):
        cause = f"{name} is already shifted: each holds the next token, and models shift it again"
        remedy = (
            "Store each label at the place of its own token. "
            f'To pack them as they are, pass `per_token=["{name}"]`.'
        )
        raise MlpackError(cause, remedy, columns.path)
