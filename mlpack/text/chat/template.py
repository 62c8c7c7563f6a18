"""A chat template, rendered by transformers' own code, and so in Jinja's sandbox."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from mlpack.common.errors import MlpackError, brief
from mlpack.text.chat.conversations import Conversation
from mlpack.text.tokenizer import Tokenizer, import_extra

Span = tuple[int, int]  # a range of characters

_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_MARK = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_BASE_MODEL = (
    "{{ start }}{{ messages[0].content }}{% for answer in messages[1:] %}{% generation %}"
    "{{ answer.content }}{{ eos_token }}{% endgeneration %}{% endfor %}"
)
_CLOCK = re.compile(r"""strftime_now\(\s*(?P<quote>["'])(?P<format>[^"'\\]*)(?P=quote)\s*\)""")


class TemplateFailed(MlpackError):
    pass


class Rendered(NamedTuple):
    text: str
    marked: list[Span]


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self._source = source
        self._special_tokens = special_tokens
        self._render = import_extra("transformers.utils.chat_template_utils").render_jinja_template
        self.has_marks = _MARK.search(_COMMENT.sub("", source)) is not None

    def unread(self, variables: dict[str, Any]) -> list[str]:
        """Those that hold text, and that it never names. Others may only switch it."""
        texts = (name for name, value in variables.items() if value and not isinstance(value, int))
        return [name for name in texts if not re.search(rf"\b{re.escape(name)}\b", self._source)]

    def render(self, conversation: Conversation, *, prompt: bool = False) -> Rendered:
        """With `prompt`, it ends with the generation prompt."""
        try:
            texts, marked = self._render(
                conversations=[conversation.messages],
                tools=conversation.tools,
                documents=conversation.documents,
                chat_template=self._source,
                return_assistant_tokens_mask=self.has_marks,
                continue_final_message=False,
                add_generation_prompt=prompt,
                **self._special_tokens | conversation.variables,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            cause = f"the chat template fails on this row ({brief(error, 300)})"
            remedy = "Correct the row, or give another template with `chat_template`."
            raise TemplateFailed(cause, remedy) from None
        return Rendered(texts[0], marked[0] if self.has_marks else [])


def for_base_model(tokenizer: Tokenizer) -> ChatTemplate:
    """The prompt, the completion and the end token, after what the tokenizer starts a text with."""
    probe = tokenizer.backend().encode("a")
    added = takewhile(
        lambda pair: pair[1], zip(probe.tokens, probe.special_tokens_mask, strict=True)
    )
    start = "".join(token for token, _ in added)
    return ChatTemplate(_BASE_MODEL, tokenizer.special_tokens | {"start": start})


def no_template() -> MlpackError:
    cause = (
        "the tokenizer has no chat template, so it takes only a prompt and a completion as texts"
    )
    remedy = "Choose an instruction-tuned model's tokenizer, or give one with `chat_template`."
    return MlpackError(cause, remedy)


def with_stopped_clock(tokenizer: Tokenizer, now: datetime) -> Tokenizer:
    """Some templates write today's date, which must not change while a job runs or resumes."""

    def as_literal(call: re.Match[str]) -> str:
        return f"{call['quote']}{now.strftime(call['format'])}{call['quote']}"

    templates = tokenizer.chat_templates
    stopped = {name: _CLOCK.sub(as_literal, source) for name, source in templates.items()}
    return replace(tokenizer, chat_templates=stopped)
