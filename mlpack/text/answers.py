"""Where the assistant's turns lie in a rendered chat.

A template's own marks decide. Without marks, a turn runs from the end of the generation prompt
through its end token, which is found by rendering the chat up to that turn.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple

from mlpack.errors import MlpackError
from mlpack.text.chat_template import ChatTemplate, Rendered, Span, TemplateFailed
from mlpack.text.conversations import ASSISTANT, Conversation
from mlpack.text.tokenizer import Tokenizer

# Templates also end turns with such markers where the vocabulary has no token for them.
_LIKE_A_TOKEN = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_PROBES = ("mlpack7question1", "mlpack7answer1", "mlpack7question2", "mlpack7answer2")
_CHARACTERS_SHOWN = 30


class NotExact(MlpackError):
    """The whole chat does not start as its first turns do alone. The caller knows the remedy."""


class _Ending(NamedTuple):
    """What a template writes after the text of a chat's last answer."""

    of_turn: str  # through the end token
    of_chat: str  # the rest, such as a line break


class AnswerFinder:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template = template
        self._end_token = tokenizer.special_tokens.get("eos_token")
        tokens = sorted(filter(str.strip, tokenizer.added_tokens), key=len, reverse=True)
        self._marker = re.compile("|".join([*map(re.escape, tokens), _LIKE_A_TOKEN]))

    @property
    def lacks_end_token(self) -> bool:
        if self._template.has_marks or self._ending is None:
            return False
        return not self._ending.of_turn.strip()

    def spans(self, conversation: Conversation, whole: Rendered, turns: list[int]) -> list[Span]:
        if self._template.has_marks:
            return self._marked_spans(conversation, whole.marked, turns)
        return [self._span(conversation, whole.text, turn) for turn in turns]

    def _marked_spans(
        self, conversation: Conversation, marked: list[Span], turns: list[int]
    ) -> list[Span]:
        roles = [message["role"] for message in conversation.messages]
        all_turns = [turn for turn, role in enumerate(roles) if role == ASSISTANT]
        if turns == all_turns:
            return marked
        # A turn may have several marks, so those before each turn are counted.
        earlier = (self._template.render_first(conversation, turn) for turn in all_turns[1:])
        firsts = [0, *(len(rendered.marked) for rendered in earlier), len(marked)]
        by_turn = dict(zip(all_turns, pairwise(firsts), strict=True))
        return [span for turn in turns for span in marked[slice(*by_turn[turn])]]

    def _span(self, conversation: Conversation, whole: str, turn: int) -> Span:
        is_last = turn == len(conversation.messages) - 1
        so_far = whole if is_last else self._template.render_first(conversation, turn + 1).text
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
            prompt = self._template.render_first(conversation, turn, prompt=True).text
        for start in (prompt, prompt.rstrip()):
            if so_far.startswith(start):
                return len(start)
        cause = f"the chat template rewrites the prompt once turn {turn + 1} answers it"
        raise NotExact(f"{cause} ({_difference(prompt, so_far)})")

    @cached_property
    def _ending(self) -> _Ending | None:
        """None if the template refuses even a plain chat."""
        turns = zip(("user", ASSISTANT) * 2, _PROBES, strict=True)
        probe = Conversation(messages=[{"role": role, "content": text} for role, text in turns])
        with suppress(TemplateFailed):
            before, answer, last = self._template.render_first(probe, 2).text.partition(_PROBES[1])
            if answer:
                followed = self._template.render(probe).text.partition(_PROBES[1])[2]
                # Some templates end with a generation prompt even if none is asked for.
                header = self._marker.split(before.partition(_PROBES[0])[2], maxsplit=1)[-1]
                own = last.removesuffix(header) if self._marker.search(header) else last
                end = self._end_of_turn(own, followed)
                return _Ending(of_turn=last[:end], of_chat=last[end:])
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
