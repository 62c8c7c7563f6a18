"""`chat`: the tokens of the chat template, with labels on the assistant's turns."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mlpack.choices import TrainOn
from mlpack.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.layout import IGNORED_LABEL, TOKENS
from mlpack.text.answers import AnswerFinder, NotExact
from mlpack.text.chat_template import ChatTemplate, Rendered, Span, TemplateFailed
from mlpack.text.conversations import (
    USUAL_ROLES,
    Conversation,
    function_of,
    has_unused_text,
    read_conversation,
)
from mlpack.text.omissions import Omission, find_omissions
from mlpack.text.preparer import Draft, Encoded, Example, Remark, Row, flatten
from mlpack.text.respelling import spellings, with_parsed_arguments
from mlpack.text.tokenizer import Tokenizer

Encoding = Any  # tokenizers.Encoding
_LABELS = "labels"
_EXAMPLE_STRETCHES = 7  # three answers, and what lies around them
_EXAMPLE_END_CHARACTERS = 160  # kept at each end of a long stretch


class _Rendering(NamedTuple):
    conversation: Conversation
    whole: Rendered
    omissions: list[Omission]


class ChatPreparer:
    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        column: str | None = None,
        train_on: str = TrainOn.ASSISTANT,
        allow_dropped: bool = False,
        parse_arguments: bool = False,
    ) -> None:
        self._column = column
        self._train_on = train_on
        self._allow_dropped = allow_dropped
        self._parse_arguments = parse_arguments
        self._backend = tokenizer.backend()
        self._templates = {
            name: ChatTemplate(source, tokenizer.special_tokens)
            for name, source in tokenizer.chat_templates.items()
        }
        self._finders = {
            name: AnswerFinder(template, tokenizer) for name, template in self._templates.items()
        }

    def draft(self, row: Row) -> Draft:
        conversation = read_conversation(row, self._column)
        if not conversation.messages:
            return Draft("", remarks={Remark.EMPTY})
        if self._parse_arguments:
            conversation = with_parsed_arguments(conversation)
        name = "tool_use" if conversation.tools and "tool_use" in self._templates else "default"
        had_calls = conversation.has_calls
        conversation, whole, omissions = _render(self._templates[name], conversation)
        if (dropped := _dropped_turn(omissions)) and not self._allow_dropped:
            remedy = (
                "Give a template that writes it with `chat_template`, or remove such rows. "
                "To train without it, pass `allow_dropped=True`."
            )
            raise MlpackError(f"the chat template leaves out {dropped}", remedy)
        remarks = {omission.remark for omission in omissions}
        if not whole.text:
            raise MlpackError("the chat template writes nothing for this row", "Remove the row.")
        if _quotes_arguments(conversation, whole.text):
            remarks.add(Remark.QUOTED_ARGUMENTS)
        if had_calls and not conversation.has_calls:
            remarks.add(Remark.CALLS_AS_TEXT)
        if has_unused_text(row, whole.text):
            remarks.add(Remark.UNUSED_TEXT)
        if any(message["role"] not in USUAL_ROLES for message in conversation.messages):
            remarks.add(Remark.UNKNOWN_ROLE)

        turns = conversation.answers
        if self._train_on == TrainOn.LAST:
            turns = turns[-1:]
        spans = None
        if self._train_on != TrainOn.ALL:
            spans = self._spans(self._finders[name], conversation, whole, turns) if turns else []
        if not turns or spans == []:
            remarks.add(Remark.NO_ANSWER)
        elif all(_is_empty(conversation.messages[turn]) for turn in turns):
            remarks.add(Remark.EMPTY_ANSWER)
        if spans and self._finders[name].lacks_end_token:
            remarks.add(Remark.NO_END_TOKEN)
        return Draft(whole.text, spans, remarks)

    def encode(self, drafts: list[Draft]) -> Encoded:
        texts = [draft.text for draft in drafts]
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        tokens, offsets = flatten([encoding.ids for encoding in encodings])
        is_supervised = np.zeros(len(tokens), bool)
        example = None
        for draft, encoding, first in zip(drafts, encodings, offsets.tolist(), strict=False):
            ranges = _token_ranges(encoding, draft.supervised)
            for start, stop in ranges:
                is_supervised[first + start : first + stop] = True
            if example is None and ranges:
                example = _example(draft.text, encoding, ranges)
        labels = np.where(is_supervised, tokens, np.int32(IGNORED_LABEL))
        columns = {TOKENS: ragged.join(tokens, offsets), _LABELS: ragged.join(labels, offsets)}
        return Encoded(ragged.batch_of(columns), int(is_supervised.sum()), example)

    def _spans(
        self, finder: AnswerFinder, conversation: Conversation, whole: Rendered, turns: list[int]
    ) -> list[Span]:
        try:
            return finder.spans(conversation, whole, turns)
        except NotExact as error:
            cause = f"{error.cause}, so the assistant's tokens cannot be found exactly"
        choices = '`train_on="all"`'
        with suppress(MlpackError):
            finder.spans(conversation, whole, turns[-1:])
            choices = f'`train_on="last"` or {choices}'
        remedy = (
            f"Give a template with {{% generation %}} marks by `chat_template`, or pass {choices}."
        )
        raise MlpackError(cause, remedy)


def _render(template: ChatTemplate, written: Conversation) -> _Rendering:
    """In the first spelling that the template takes whole, else the first that it takes at all."""
    failures: list[MlpackError] = []
    incomplete = []
    for conversation in spellings(written):
        try:
            whole = template.render(conversation)
        except TemplateFailed as failure:
            failures.append(failure)
            continue
        contents = (message.get("content") for message in conversation.messages)
        if any(_is_printed_raw(content, whole.text) for content in contents):
            cause = "the chat template takes only text as a turn's content, and this row has more"
            failures.append(MlpackError(cause, "Write the content as one string."))
            continue
        rendering = _Rendering(conversation, whole, find_omissions(template, conversation))
        if not _dropped_turn(rendering.omissions):
            return rendering
        incomplete.append(rendering)
    if not incomplete:
        raise failures[0]
    return incomplete[0]


def _dropped_turn(omissions: list[Omission]) -> str | None:
    return next((each.what for each in omissions if each.remark == Remark.DROPPED_TURN), None)


def _is_printed_raw(content: Any, text: str) -> bool:
    """As Python shows a list, where the template expected a string."""
    has_parts = isinstance(content, list) and any(isinstance(part, dict) for part in content)
    return has_parts and str(content) in text


def _quotes_arguments(conversation: Conversation, text: str) -> bool:
    """Whether the template took JSON text for an object, and encoded it once more."""
    calls = (call for message in conversation.messages for call in message.get("tool_calls", ()))
    arguments = (function_of(call).get("arguments") for call in calls)
    texts = (each for each in arguments if isinstance(each, str) and '"' in each)
    return any(json.dumps(each, ensure_ascii=False) in text for each in texts)


def _is_empty(message: dict[str, Any]) -> bool:
    return not (str(message.get("content") or "").strip() or message.get("tool_calls"))


def _token_ranges(encoding: Encoding, spans: Sequence[Span] | None) -> list[tuple[int, int]]:
    """A token counts if any of its characters does, as in transformers' assistant masks."""
    tokens = range(len(encoding))
    if spans is None:
        return [(0, len(tokens))] if tokens else []
    ranges = []
    for start, stop in spans:
        first = bisect_right(tokens, start, key=lambda token: encoding.token_to_chars(token)[1])
        end = bisect_left(tokens, stop, key=lambda token: encoding.token_to_chars(token)[0])
        if first < end:
            ranges.append((first, end))
    return ranges


def _example(text: str, encoding: Encoding, ranges: list[tuple[int, int]]) -> Example:
    """By the labelled tokens and not by the spans, so that it shows what is trained on."""
    cuts = [0]
    for first, end in ranges:
        start = encoding.token_to_chars(first)[0]
        if len(cuts) > 1 and start <= cuts[-1]:
            cuts.pop()  # it goes on from the last
        else:
            cuts.append(start)
        cuts.append(encoding.token_to_chars(end - 1)[1])
    stretches = [text[start:stop] for start, stop in pairwise([*cuts, len(text)])]
    example = [(_shortened(stretch), bool(place % 2)) for place, stretch in enumerate(stretches)]
    if len(example) > _EXAMPLE_STRETCHES:
        example[_EXAMPLE_STRETCHES:] = [(" [... more turns]", False)]
    return [stretch for stretch in example if stretch[0]]


def _shortened(text: str) -> str:
    if len(text) <= 3 * _EXAMPLE_END_CHARACTERS:
        return text
    return f"{text[:_EXAMPLE_END_CHARACTERS]} [...] {text[-_EXAMPLE_END_CHARACTERS:]}"
