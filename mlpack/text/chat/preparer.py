"""`chat`: the tokens of the chat template, with labels on the assistant's turns."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mlpack.common.choices import TrainOn
from mlpack.common.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import IGNORED_LABEL, TOKENS
from mlpack.text.chat.answers import AnswerFinder, NotExact, plain_chat
from mlpack.text.chat.control_tokens import ControlTokens, Encoding
from mlpack.text.chat.conversations import ASSISTANT, Conversation, function_of, read_conversation
from mlpack.text.chat.omissions import REASONING, ChatPart, Tagged
from mlpack.text.chat.other_keys import waiver
from mlpack.text.chat.respelling import spellings
from mlpack.text.chat.template import (
    ChatTemplate,
    Rendered,
    Span,
    TemplateFailed,
    for_base_model,
    no_template,
)
from mlpack.text.preparer import Draft, Drafted, Encoded, Example, Remark, Row, flatten
from mlpack.text.tokenizer import Tokenizer

_LABELS = "labels"
_SAID = (ASSISTANT, "tool_calls", *REASONING)  # the parts of an answer that a model writes
_EXAMPLE_STRETCHES = 7  # three answers, and what lies around them
_EXAMPLE_END_CHARACTERS = 160  # kept at each end of a long stretch


class _Rendering(NamedTuple):
    conversation: Conversation  # as the template took it
    whole: Rendered
    missing: list[ChatPart]
    unmarked: list[ChatPart]  # which a template with marks writes outside them

    @property
    def faults(self) -> int:
        """Another spelling does not bring reasoning back."""
        return sum(part.name not in REASONING for part in self.missing)


class ChatPreparer:
    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        column: str | None = None,
        train_on: str = TrainOn.ASSISTANT,
        ignore: Collection[str] = (),
        allow_dropped: bool = False,
        parse_arguments: bool = False,
    ) -> None:
        self._column = column
        self._train_on = train_on
        self._ignore = ignore
        self._allow_dropped = allow_dropped
        self._parse_arguments = parse_arguments
        self._end_token = tokenizer.special_tokens.get("eos_token", "")
        self._is_base_model = "default" not in tokenizer.chat_templates
        self._templates = {
            name: ChatTemplate(source, tokenizer.special_tokens)
            for name, source in tokenizer.chat_templates.items()
        }
        if self._is_base_model:
            self._templates["default"] = for_base_model(tokenizer)
        self._finders = {
            name: AnswerFinder(template, tokenizer) for name, template in self._templates.items()
        }
        self._controls = ControlTokens(tokenizer, plain_chat(self._templates["default"]), ignore)

    def draft(self, row: Row) -> Drafted:
        conversation, other_columns = read_conversation(row, self._column, self._ignore)
        if not conversation.messages:
            return Drafted([], {Remark.EMPTY}, other_columns)
        if self._is_base_model:
            conversation = self._as_plain_pair(conversation)
        if self._train_on == TrainOn.ALL and conversation.flagged_out:
            cause = (
                'a flag keeps a turn out of the loss, but `train_on="all"` trains on every token'
            )
            raise MlpackError(cause, "Leave that option out, or name the flag with `ignore`.")
        turns = (
            conversation.answers[-1:] if self._train_on == TrainOn.LAST else conversation.answers
        )

        remarks: set[Remark] = set()
        try:
            drafts = [self._draft(conversation, turns, remarks)]
        except NotExact:
            # In use, the model sees the chat so far as the template writes it for this answer.
            remarks = {Remark.ONE_FOR_EACH_ANSWER} if len(turns) > 1 else set()
            drafts = [self._draft_last(conversation, turn, turns, remarks) for turn in turns]

        if not turns or all(draft.supervised == [] for draft in drafts):
            remarks.add(Remark.NO_ANSWER)
        elif all(_is_empty(conversation.messages[turn]) for turn in turns):
            remarks.add(Remark.EMPTY_ANSWER)
        return Drafted(drafts, remarks, other_columns)

    def encode(self, drafts: list[Draft]) -> Encoded:
        ids, encodings = self._controls.encode([draft.text for draft in drafts])
        tokens, offsets = flatten(ids)
        is_supervised = np.zeros(len(tokens), bool)
        example = None
        for draft, encoding, first in zip(drafts, encodings, offsets.tolist(), strict=False):
            ranges = _token_ranges(encoding, draft.supervised)
            for start, stop in ranges:
                is_supervised[first + start : first + stop] = True
            if example is None and ranges:
                example = _example(self._controls.revealed(draft.text), encoding, ranges)
        labels = np.where(is_supervised, tokens, np.int32(IGNORED_LABEL))
        columns = {TOKENS: ragged.join(tokens, offsets), _LABELS: ragged.join(labels, offsets)}
        return Encoded(ragged.batch_of(columns), int(is_supervised.sum()), example)

    def _as_plain_pair(self, conversation: Conversation) -> Conversation:
        prompt, *answers = conversation.messages
        if not conversation.is_plain_pair or len(answers) > 1 or prompt["role"] != "user":
            raise no_template()
        bare = [
            each | {"content": each["content"].removesuffix(self._end_token)} for each in answers
        ]
        return replace(conversation, messages=[prompt, *bare])

    def _draft_last(
        self, conversation: Conversation, turn: int, turns: list[int], remarks: set[Remark]
    ) -> Draft:
        try:
            return self._draft(conversation.until(turn + 1), [turn], remarks, elsewhere=set(turns))
        except NotExact as error:
            cause = f"{error.cause}, so the assistant's tokens cannot be found exactly"
            remedy = (
                "Give a template with {% generation %} marks by `chat_template`, "
                'or pass `train_on="all"`.'
            )
            raise MlpackError(cause, remedy) from None

    def _draft(
        self,
        written: Conversation,
        turns: list[int],
        remarks: set[Remark],
        elsewhere: Collection[int] = (),
    ) -> Draft:
        """One sequence. The answers `elsewhere` have their own, which shows that they are whole."""
        name = "tool_use" if written.tools and "tool_use" in self._templates else "default"
        conversation, whole, missing, unmarked = self._render(self._templates[name], written)
        if not whole.text:
            raise MlpackError("the chat template writes nothing for this row", "Remove the row.")
        missing += [ChatPart(key, None) for key in self._templates[name].unread(written.variables)]
        trained = set(turns)
        lost = []
        for part in missing:
            if part.turn in elsewhere and part.turn not in trained:
                continue
            if self._is_waived(part):
                remarks.add(Remark.WAIVED)
            elif part.name in REASONING and part.turn not in trained:
                remarks.add(Remark.EARLIER_REASONING)
            else:
                lost.append(part)
        is_history = all(part.turn in trained - {len(written.messages) - 1} for part in lost)
        if lost and is_history and self._train_on != TrainOn.ALL:
            raise NotExact("the chat template rewrites earlier turns")
        if lost:
            raise _left_out(lost, "the chat template leaves out {}")
        unlearnt = [
            part
            for part in unmarked
            if part.turn in trained and part.name in _SAID and not self._is_waived(part)
        ]
        if unlearnt and self._train_on != TrainOn.ALL:
            raise _left_out(
                unlearnt, "the template's marks leave out {}, so it would not be learnt"
            )

        if written.has_calls and not conversation.has_calls:
            remarks.add(Remark.CALLS_AS_TEXT)
        if self._controls.are_quoted_in(whole.text):
            remarks.add(Remark.QUOTED_TOKEN)
        if self._train_on == TrainOn.ALL:
            return Draft(whole.text)
        return (
            self._finders[name].draft(conversation, whole, turns)
            if turns
            else Draft(whole.text, [])
        )

    def _is_waived(self, part: ChatPart) -> bool:
        return self._allow_dropped or part.name in self._ignore

    def _render(self, template: ChatTemplate, written: Conversation) -> _Rendering:
        """In the first spelling of which the template leaves out the least."""
        tagged = Tagged(written)
        failures = []
        renderings = []
        for spell in spellings(written, only_objects=self._parse_arguments):
            conversation = self._controls.disguised(spell(written))
            try:
                whole = template.render(conversation)
                probed = spell(tagged.conversation)
                probe = template.render(probed)
                _require_fitting_forms(probed, probe.text)
            except TemplateFailed as failure:
                failures.append(failure)
                continue
            marked = " ".join(probe.text[start:stop] for start, stop in probe.marked)
            unmarked = tagged.missing_from(marked) if template.has_marks else []
            renderings.append(
                _Rendering(conversation, whole, tagged.missing_from(probe.text), unmarked)
            )
            if not renderings[-1].faults:
                break
        if not renderings:
            raise failures[0]
        return min(renderings, key=lambda rendering: rendering.faults)


def _left_out(parts: list[ChatPart], cause: str) -> MlpackError:
    first_turns = {part.name: part.turn for part in reversed(parts)}
    places = [
        repr(name) if turn is None else f"{name!r} in turn {turn + 1}"
        for name, turn in reversed(first_turns.items())
    ]
    remedy = f"Give another template with `chat_template`. {waiver(sorted(first_turns))}"
    return MlpackError(cause.format(brief(", ".join(places), 400)), remedy)


def _require_fitting_forms(conversation: Conversation, text: str) -> None:
    """A template that expects text shows an object as Python does, and the other way quotes it."""
    for message in conversation.messages:
        arguments = [function_of(call)["arguments"] for call in message.get("tool_calls", ())]
        objects = [
            each for each in (message.get("content"), *arguments) if isinstance(each, dict | list)
        ]
        texts = [each for each in arguments if isinstance(each, str)]
        misfits = [shown for shown in map(str, objects) if "'" in shown]
        misfits += [json.dumps(each, ensure_ascii=False) for each in texts]
        if any(misfit in text for misfit in misfits):
            cause = "the chat template takes this row's content or arguments in no form that fits"
            raise TemplateFailed(cause, "Write content as one string, and arguments as an object.")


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
