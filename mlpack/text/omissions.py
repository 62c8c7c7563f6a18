"""Find what a chat template leaves out, by rendering the chat again with a tag in every part.

Looking for the parts themselves would not do: a template may trim or quote a text, and a short
one may stand elsewhere too.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

from mlpack.errors import brief
from mlpack.text.chat_template import ChatTemplate, TemplateFailed
from mlpack.text.conversations import Conversation, Message
from mlpack.text.preparer import Remark
from mlpack.text.respelling import is_text_part, with_functions

_TAG = "mlpack7tag{}x"  # letters and digits pass through any filter
_ANY_TAG = re.compile(_TAG.format("([0-9]+)"))
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_END_OF_REASONING = "</think>"


class Omission(NamedTuple):
    remark: Remark
    what: str


def find_omissions(template: ChatTemplate, conversation: Conversation) -> list[Omission]:
    tagger = _Tagger()
    tagged = replace(
        conversation,
        messages=[tagger.message(*turn) for turn in enumerate(conversation.messages, start=1)],
        tools=conversation.tools and [tagger.tool(tool) for tool in conversation.tools],
    )
    try:
        text = template.render(tagged).text
    except TemplateFailed:  # it reads the parts so closely that it minds the tags
        return []
    kept = set(map(int, _ANY_TAG.findall(text)))
    return [part for number, part in enumerate(tagger.parts) if number not in kept]


class _Tagger:
    def __init__(self) -> None:
        self.parts: list[Omission] = []  # what it would mean if each tag were missing

    def message(self, number: int, message: Message) -> Message:
        turn = f"turn {number} ({brief(message['role'], 40)})"

        def tagged_call(function: dict[str, Any]) -> dict[str, Any]:
            tag = self._tag(Remark.DROPPED_TURN, f"the tool call in {turn}")
            return function | {"name": function["name"] + tag}

        tagged = dict(with_functions(message, tagged_call))
        if message.get("content"):
            remark = Remark.DROPPED_TEXT if message.get("tool_calls") else Remark.DROPPED_TURN
            tagged["content"] = self._content(message["content"], remark, turn)
        keys = [key for key in _REASONING_KEYS if message.get(key)]
        if keys:
            tag = self._tag(Remark.DROPPED_REASONING, turn)
            tagged |= {key: f"{message[key]}{tag}" for key in keys}
        return tagged

    def tool(self, tool: Any) -> Any:
        if isinstance(tool, dict) and isinstance(tool.get("function"), dict):
            return tool | {"function": self.tool(tool["function"])}
        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
            return tool | {"name": tool["name"] + self._tag(Remark.DROPPED_TOOLS, "a tool")}
        return tool

    def _content(self, content: Any, remark: Remark, turn: str) -> Any:
        if isinstance(content, list) and any(map(is_text_part, content)):
            return [
                part | {"text": self._content(part["text"], remark, turn)}
                if is_text_part(part)
                else part
                for part in content
            ]
        if not isinstance(content, str):
            return f"{content}{self._tag(remark, turn)}"
        reasoning, end, answer = content.partition(_END_OF_REASONING)
        if end and reasoning.removeprefix("<think>").strip():
            content = reasoning + self._tag(Remark.DROPPED_REASONING, turn) + end + answer
        return content + self._tag(remark, turn)

    def _tag(self, remark: Remark, what: str) -> str:
        self.parts.append(Omission(remark, what))
        return _TAG.format(len(self.parts) - 1)
