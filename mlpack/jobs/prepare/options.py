"""Which options each kind of preparation has, and what it needs of its input."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mlpack.common.choices import Document, PrepareKind, TrainOn
from mlpack.common.errors import MlpackError, require_choice, require_range
from mlpack.formats.containers import memory
from mlpack.formats.text_files import raw_rows
from mlpack.sources.prepared import PrepareOptions
from mlpack.sources.source import Source
from mlpack.text.bert.examples import MARKERS, Vocabulary
from mlpack.text.chat.conversations import CHAT_COLUMNS, VARIABLES
from mlpack.text.chat.other_keys import may_matter
from mlpack.text.chat.template import no_template
from mlpack.text.documents import TEXT_COLUMN, end_token
from mlpack.text.tokenizer import Tokenizer

# Each kind's own options, with their defaults. BERT's are MLPerf's.
_DEFAULTS: dict[str, dict[str, Any]] = {
    PrepareKind.BERT: {"max_length": 512, "max_masked": 76, "dupe_factor": 10, "document": None},
    PrepareKind.CHAT: {
        "column": None,
        "train_on": str(TrainOn.ASSISTANT),
        "chat_template": None,
        "ignore": (),
        "allow_dropped": False,
        "parse_arguments": False,
    },
    PrepareKind.TEXT: {"column": None, "document": str(Document.PARAGRAPH)},
}
_MAX_BERT_LENGTH = 1 << 15  # so that every bucket of the shuffle gets many examples
_MAX_DUPE_FACTOR = 1000


def settle_options(kind: str, split: str | None, **given: Any) -> PrepareOptions:
    """With the defaults filled in, and as yet without the tokenizer."""
    require_choice("the kind", kind, PrepareKind)
    chosen = {
        name: value
        for name, value in given.items()
        if value is not None and value is not False and value != ()
    }
    for name in sorted(chosen.keys() - _DEFAULTS[kind].keys()):
        owners = " and ".join(each for each, names in _DEFAULTS.items() if name in names)
        raise MlpackError(f"`{name}` is for {owners}, not for {kind}", "Leave it out.")
    settled = _DEFAULTS[kind] | chosen
    settled.pop("chat_template", None)  # it becomes a part of the tokenizer
    if kind == PrepareKind.BERT:
        require_range("`max_length`", settled["max_length"], MARKERS + 2, _MAX_BERT_LENGTH)
        require_range("`max_masked`", settled["max_masked"], 1, _MAX_BERT_LENGTH)
        require_range("`dupe_factor`", settled["dupe_factor"], 1, _MAX_DUPE_FACTOR)
        if settled["document"] is not None:
            require_choice("`document`", settled["document"], (Document.PARAGRAPH, Document.FILE))
    elif kind == PrepareKind.CHAT:
        require_choice("`train_on`", settled["train_on"], TrainOn)
    else:
        require_choice("`document`", settled["document"], Document)
    return PrepareOptions(kind=str(kind), tokenizer="", split=split, **settled)


def columns_for(kind: str, column: str | None) -> tuple[str, ...]:
    """A table must have one of these."""
    if column:
        return (column,)
    return CHAT_COLUMNS if kind == PrepareKind.CHAT else (TEXT_COLUMN,)


def needs_value(options: PrepareOptions, name: str) -> bool:
    """Of the other columns, only the names are read."""
    if name in columns_for(options.kind, options.column):
        return True
    return options.kind == PrepareKind.CHAT and (name == VARIABLES or may_matter(name))


def require_fitting_source(source: Source, options: PrepareOptions) -> None:
    plain = (raw_rows.PLAIN.name, memory.LINES.name)
    table = next((file for file in source.files if file.container.name not in plain), None)
    if table is None:
        return
    if options.kind == PrepareKind.BERT:
        cause = f"BERT's examples are made from plain text, and this is {table.container.title}"
        remedy = "Give one sentence per line, with a blank line between documents."
        raise MlpackError(cause, remedy, table.path)
    if options.document not in (None, Document.PARAGRAPH):
        cause = (
            f"`document` is for plain text, and in {table.container.title} each row is a document"
        )
        raise MlpackError(cause, "Leave it out.", table.path)


def fitted_tokenizer(tokenizer: Tokenizer, kind: str, name: str) -> Tokenizer:
    """Refuses one that lacks what this kind needs. Only chats depend on the chat template."""
    try:
        if kind == PrepareKind.CHAT:
            if (
                "default" not in tokenizer.chat_templates
                and tokenizer.special_id("eos_token") is None
            ):
                raise no_template()
            return tokenizer
        if kind == PrepareKind.BERT:
            Vocabulary.of(tokenizer)
        else:
            end_token(tokenizer)
    except MlpackError as error:
        raise MlpackError(error.cause, error.remedy, name) from None
    return replace(tokenizer, chat_templates={})
