"""Where the assistant's turns lie in a rendered chat.

A template's own marks decide. Without marks, a turn runs from the end of the generation prompt
through its end token, which is found by rendering the chat up to that turn. Either way the token
that ends it counts, since the model must learn to stop.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

from mlpack.common.errors import MlpackError
from mlpack.text.chat.conversations import ASSISTANT, Conversation, Message
from mlpack.text.chat.template import ChatTemplate, Rendered, Span, TemplateFailed
from mlpack.text.preparer import Draft
from mlpack.text.tokenizer import Tokenizer

# Templates also end turns with such markers where the vocabulary has no token for them.
_LIKE_A_TOKEN = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_PROBES = ("mlpack7question1", "mlpack7answer1", "mlpack7question2", "mlpack7answer2")
_PROBE = Conversation(
    messages=[
        {"role": role, "content": text}
        for role, text in zip(("user", ASSISTANT) * 2, _PROBES, strict=True)
    ]
)
_LONGEST_TOKEN = 256  # in characters
_CHARACTERS_SHOWN = 30


class NotExact(MlpackError):
    """The whole chat does not start as its first turns do alone. The caller knows the remedy."""


class _Ending(NamedTuple):
    """What a template writes after the text of a chat's last answer."""

    of_turn: str  # through the end token
    of_chat: str  # the rest, such as a line break
    is_in_answer: bool  # whether there is an end token, and the marks cover it


def plain_chat(template: ChatTemplate) -> str:
    """Some text of its own in each usual turn, or nothing if the template refuses."""
    system = replace(_PROBE, messages=[{"role": "system", "content": "a"}, *_PROBE.messages])
    for probe in (system, _PROBE):
        with suppress(TemplateFailed):
            return template.render(probe).text
    return ""


class AnswerFinder:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template = template
        self._end_token = tokenizer.special_tokens.get("eos_token")
        tokens = sorted(filter(str.strip, tokenizer.added_tokens), key=len, reverse=True)
        self._marker = re.compile("|".join([*map(re.escape, tokens), _LIKE_A_TOKEN]))

    def draft(self, conversation: Conversation, whole: Rendered, turns: list[int]) -> Draft:
        if self._template.has_marks:
            spans = self._marked_spans(conversation, whole.marked, turns)
        else:
            spans = self._spans(conversation, whole.text, turns)
        if not spans or self._ending is None or self._ending.is_in_answer:
            return Draft(whole.text, spans)
        return self._with_ends(whole.text, spans, self._ending.of_turn)

    def _with_ends(self, text: str, spans: list[Span], of_turn: str) -> Draft:
        """An answer ends with the token after it, even if that opens the next turn, as in GLM."""
        has_end = self._marker.search(of_turn) is not None
        usual = re.escape(of_turn) if has_end else "(?!)"
        end = re.compile(rf"{usual}|\s*(?:{self._marker.pattern})")
        ended = []
        for start, stop in spans:
            if following := end.match(text, stop):
                stop = following.end()
            elif not has_end and (text[stop:].strip() or self._end_token is None):
                raise NotExact("the chat template ends an answer with no token")
            elif not has_end:
                text = f"{text[:stop]}{self._end_token}"
                stop = len(text)
            ended.append((start, stop))
        return Draft(text, ended)

    def _marked_spans(
        self, conversation: Conversation, marked: list[Span], turns: list[int]
    ) -> list[Span]:
        messages = conversation.messages
        all_turns = [turn for turn, message in enumerate(messages) if message["role"] == ASSISTANT]
        if turns == all_turns:
            return marked

        def marks_in(some: list[Message]) -> int:
            return len(self._template.render(replace(conversation, messages=some)).marked)

        # A turn may have several marks. Counting each turn's after the chat's opening is quick.
        bounds = list(pairwise([*all_turns, len(messages)]))
        firsts = []
        with suppress(TemplateFailed):
            counts = (marks_in(messages[: all_turns[0]] + messages[at:end]) for at, end in bounds)
            firsts = [0, *accumulate(counts)]
        if firsts[-1:] != [len(marked)]:
            firsts = [0, *(marks_in(messages[:end]) for _, end in bounds)]
        by_turn = dict(zip(all_turns, pairwise(firsts), strict=True))
        return [span for turn in turns for span in marked[slice(*by_turn[turn])]]

    def _spans(self, conversation: Conversation, whole: str, turns: list[int]) -> list[Span]:
        """Each is sought in a chat without the turns from the first answer to the one before."""
        messages = conversation.messages
        spans = [self._span(conversation, whole, turn) for turn in turns[:2]]
        for before, turn in pairwise(turns[1:]):
            short = replace(
                conversation, messages=messages[: turns[0]] + messages[before : turn + 1]
            )
            opening, resumed = spans[0][0], spans[-1][0]
            try:
                so_far = self._template.render(short).text
                text = whole[:opening] + whole[resumed : resumed + len(so_far) + _LONGEST_TOKEN]
                start, stop = self._span_in(short, text, so_far, len(short.messages) - 1)
                spans.append((start - opening + resumed, stop - opening + resumed))
            except (NotExact, TemplateFailed):  # the template may count turns
                spans.append(self._span(conversation, whole, turn))
        return spans

    def _span(self, conversation: Conversation, whole: str, turn: int) -> Span:
        is_last = turn == len(conversation.messages) - 1
        so_far = whole if is_last else self._template.render(conversation.until(turn + 1)).text
        return self._span_in(conversation, whole, so_far, turn)

    def _span_in(self, conversation: Conversation, whole: str, so_far: str, turn: int) -> Span:
        """`so_far` is the text of the chat that ends with this turn."""
        start = self._start(conversation, so_far, turn)
        if self._ending and so_far.endswith(self._ending.of_turn + self._ending.of_chat):
            so_far = so_far.removesuffix(self._ending.of_chat)
        else:  # a tool call may end in its own way
            so_far = so_far.rstrip()
        if whole.startswith(so_far):
            return start, len(so_far)
        # Some templates give a chat's last turn an end token of its own.
        markers = list(self._marker.finditer(so_far, start))
        if markers and markers[-1].end() == len(so_far):
            body = so_far[: markers[-1].start()]
            if whole.startswith(body) and (other := self._marker.match(whole, len(body))):
                return start, other.end()
        cause = f"the chat template rewrites earlier turns once turn {turn + 2} follows them"
        raise NotExact(f"{cause} ({_difference(so_far, whole)})")

    def _start(self, conversation: Conversation, so_far: str, turn: int) -> int:
        earlier = conversation.messages[:turn]
        if all(message["role"] == "system" for message in earlier):
            # Templates have no generation prompt for a chat that the assistant opens.
            probe = {"role": ASSISTANT, "content": _PROBES[1]}
            text = self._template.render(replace(conversation, messages=[*earlier, probe])).text
            prompt = text.partition(_PROBES[1])[0]
        else:
            prompt = self._template.render(conversation.until(turn), prompt=True).text
        for start in (prompt, prompt.rstrip()):
            if so_far.startswith(start):
                return len(start)
        cause = f"the chat template rewrites the prompt once turn {turn + 1} answers it"
        raise NotExact(f"{cause} ({_difference(prompt, so_far)})")

    @cached_property
    def _ending(self) -> _Ending | None:
        """None if the template refuses even a plain chat."""
        with suppress(TemplateFailed):
            short = self._template.render(_PROBE.until(2))
            before, answer, last = short.text.partition(_PROBES[1])
            if answer:
                followed = self._template.render(_PROBE).text.partition(_PROBES[1])[2]
                # Some templates end with a generation prompt even if none is asked for.
                header = self._marker.split(before.partition(_PROBES[0])[2], maxsplit=1)[-1]
                own = last.removesuffix(header) if self._marker.search(header) else last
                end = self._end_of_turn(own, followed)
                covered = short.marked[-1][1] if short.marked else len(short.text)
                has_end = self._marker.search(last[:end]) is not None
                is_marked = self._marker.search(short.text[:covered], len(before)) is not None
                return _Ending(last[:end], last[end:], is_in_answer=has_end and is_marked)
        return None

    def _end_of_turn(self, last: str, followed: str) -> int:
        """Both follow an answer's text: at the end of a chat, and where more turns come."""
        markers = list(self._marker.finditer(last))
        shared = [marker for marker in markers if followed.startswith(last[: marker.end()])]
        for marker in shared:
            if marker[0] == self._end_token:
                return marker.end()
        if markers:
            return (shared or markers)[-1].end()
        return len(last.rstrip() or last)


def _difference(before: str, after: str) -> str:
    same = takewhile(bool, map(str.__eq__, before, after))
    start = sum(same)
    stop = start + _CHARACTERS_SHOWN
    return f"{before[start:stop]!r} becomes {after[start:stop]!r}"
