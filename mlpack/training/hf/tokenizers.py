"""Hold a trainer's tokenizer to the one that made its packs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from transformers import AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils import cached_file

from mlpack.common.arrays import offsets_from
from mlpack.common.errors import MlpackError, brief
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sources.manifest import TokenizerRecord, vocabulary_sha256
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.examples import examples_of

_PACKS_ASKED = 32  # of each set; packs are stored in random order
_END_OF_CHAT = 4  # tokens, in which the end of the last turn and any white space after it lie


def require_same_vocabulary(trainer: Any, packs: PackedDataset) -> None:
    records = packs.tokenizers()
    if not records:
        return
    tokenizer = _given_tokenizer(trainer)
    if tokenizer is None:
        tokenizer = _tokenizer_beside(trainer.model)
    # A blend's sets have one vocabulary.
    if tokenizer is not None and not _has_vocabulary(tokenizer, records[0]):
        cause = (
            f"the packs were made with the tokenizer {brief(records[0].name)}, whose ids mean "
            f"other tokens than those of {brief(tokenizer.name_or_path) or 'the trainer'}"
        )
        remedy = (
            "Prepare the data with the model's tokenizer. If the model is to learn the data's, "
            "give that as `processing_class`."
        )
        raise MlpackError(cause, remedy)


def adopt_chat_format(trainer: Any, packs: PackedDataset, *, is_sft: bool) -> None:
    """The saved model must be prompted as it was trained, and stop where its answers end."""
    tokenizer = _given_tokenizer(trainer)
    if tokenizer is None:
        return
    templates = {record.chat_template for record in packs.tokenizers() if record.chat_template}
    if len(templates) > 1:
        cause = "the blend's chats were prepared with different templates, and a model saves one"
        raise MlpackError(cause, "Prepare them all with the same `chat_template`.")
    for template in templates:
        _set_template(trainer, tokenizer, template)
    if templates or is_sft:
        for token in _ends_of_turn(tokenizer, packs):
            _stop_at(token, trainer.model)


def _set_template(trainer: Any, tokenizer: Any, template: str) -> None:
    own = tokenizer.chat_template
    if template == (own.get("default") if isinstance(own, dict) else own):
        return
    if getattr(trainer.args, "chat_template_path", None):
        cause = "`chat_template_path` is not the template that the packs were prepared with"
        raise MlpackError(cause, "Leave it out, or prepare the chats with it.")
    tokenizer.chat_template = template
    trainer.processing_class.chat_template = template  # a processor has its own


def _ends_of_turn(tokenizer: Any, packs: PackedDataset) -> Iterator[int]:
    """For each set, the added token that its sequences usually end with."""
    added = set(tokenizer.get_added_vocab().values())
    for first, stop in pairwise(offsets_from(np.array(packs.packs_by_set)).tolist()):
        ends: Counter[int] = Counter()
        for sequence in examples_of(packs.__getitems__(range(first, stop)[:_PACKS_ASKED])):
            last = sequence.per_token[TOKENS][-_END_OF_CHAT:].tolist()
            ends.update([token for token in last if tokenizer.decode([token]).strip()][-1:])
        # Those that were cut end anywhere, so a quarter is enough.
        for token, count in ends.most_common(1):
            if token in added and count > ends.total() / 4:
                yield token


def _stop_at(token: int, model: Any) -> None:
    settings = getattr(model, "generation_config", None)
    if settings is None:
        return
    stops = [] if settings.eos_token_id is None else np.ravel(settings.eos_token_id).tolist()
    if token not in stops:
        settings.eos_token_id = [*stops, token]


def _given_tokenizer(trainer: Any) -> Any:
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    return tokenizer if isinstance(tokenizer, PreTrainedTokenizerBase) else None


def _tokenizer_beside(model: Any) -> Any:
    """The one that was saved with the model, if this machine has it."""
    name = getattr(model, "name_or_path", "")
    with suppress(OSError, ValueError):
        if name and cached_file(name, "tokenizer.json", local_files_only=True):
            return AutoTokenizer.from_pretrained(
                name, local_files_only=True, trust_remote_code=False
            )
    return None


def _has_vocabulary(tokenizer: Any, record: TokenizerRecord) -> bool:
    """Tokens that were added after the recorded ones change no id."""
    vocabulary = tokenizer.get_vocab()
    sizes = [record.vocabulary_size]
    if record.vocabulary_size is None:  # any added token may be the first new one
        added = sorted(tokenizer.get_added_vocab().values(), reverse=True)
        sizes = [max(vocabulary.values()) + 1, *added]
    return any(
        vocabulary_sha256({token: number for token, number in vocabulary.items() if number < size})
        == record.vocabulary_sha256
        for size in sizes
    )
