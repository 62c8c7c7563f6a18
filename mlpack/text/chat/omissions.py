"""Show that each part of a chat reaches the text, by rendering it again with a tag in every part.

Looking for the parts themselves would not do: a template may trim or quote a text, and a short
one may stand elsewhere too.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

from mlpack.sequences.columns.meanings import Meaning, meaning_of
from mlpack.text.chat.conversations import Conversation, Message, function_of
from mlpack.text.chat.other_keys import is_absent
from mlpack.text.chat.respelling import as_object, is_text_part

REASONING = ("reasoning_content", "thinking", "reasoning")

_TAG = "mlpack7tag{}x"  # letters and digits pass through any filter
_ANY_TAG = re.compile(_TAG.format("([0-9]+)"))
_REASONED = re.compile(r"(.*?)<think>(.*)</think>(.*)|()(.*)</think>(.*)", re.DOTALL)
_RESULT_ROLES = ("tool", "function", "ipython")


class ChatPart(NamedTuple):
    name: str  # by which a user waives it
    turn: int | None


class Tagged:
    def __init__(self, conversation: Conversation) -> None:
        self._numbers: dict[tuple[int | None, str], int] = {}  # a text twice in a turn is one part
        self._parts: list[ChatPart] = []
        tools = conversation.tools
        self.conversation = replace(
            conversation,
            messages=[self._message(*turn) for turn in enumerate(conversation.messages)],
            tools=tools and [self._function(tool, ChatPart("tools", None)) for tool in tools],
            documents=self._value(conversation.documents, ChatPart("documents", None)),
        )

    def missing_from(self, text: str) -> list[ChatPart]:
        kept = set(map(int, _ANY_TAG.findall(text)))
        return list(dict.fromkeys(part for at, part in enumerate(self._parts) if at not in kept))

    def _message(self, turn: int, message: Message) -> Message:
        tagged = dict(message)
        for key, value in message.items():
            part = ChatPart(key, turn)
            if key == "content":
                tagged[key] = self._content(value, ChatPart(message["role"], turn))
            elif key == "tool_calls":
                tagged[key] = [self._function(call, part) for call in value]
            elif key != "name" or message["role"] not in _RESULT_ROLES:  # the call has that name
                tagged[key] = value if _is_harmless(key) else self._value(value, part)
        return tagged

    def _content(self, content: Any, part: ChatPart) -> Any:
        if isinstance(content, list):
            return [self._piece(piece, part) for piece in content]
        if isinstance(content, dict):  # a tool's result, none of which is bookkeeping
            return {key: self._content(value, part) for key, value in content.items()}
        if not (isinstance(content, str) and (reasoned := _REASONED.fullmatch(content))):
            return self._value(content, part)
        # A template may keep what stands before, within or after the reasoning, each on its own.
        first = 1 if reasoned[1] is not None else 4
        tagged = content
        for group in (first + 2, first + 1, first):
            own = ChatPart(REASONING[0], part.turn) if group == first + 1 else part
            start, end = reasoned.span(group)
            tagged = tagged[:start] + self._value(reasoned[group], own) + tagged[end:]
        return tagged

    def _piece(self, piece: Any, part: ChatPart) -> Any:
        """An item of content that is a list."""
        if not isinstance(piece, dict) or "type" not in piece:
            return self._content(piece, part)
        if is_text_part(piece):
            others = {key: piece[key] for key in piece if key != "text" and not _is_harmless(key)}
            tagged = {key: self._value(others[key], ChatPart(key, part.turn)) for key in others}
            return piece | tagged | {"text": self._content(piece["text"], part)}
        own = ChatPart(str(piece["type"]), part.turn)
        tagged = self._value(piece, own)
        if tagged == piece:  # it holds nothing that could be shown to be written
            self._tag(str(piece), own)
        return tagged

    def _function(self, item: Any, part: ChatPart) -> Any:
        """A call or a definition. A schema's values are left alone, since templates read them."""
        if not isinstance(item, dict):
            return self._value(item, part)
        function = function_of(item)
        tagged = dict(function)
        for key, value in function.items():
            if key == "arguments":
                tagged[key] = self._arguments(value, part)
            elif part.turn is None and isinstance(value, dict):
                tagged[key] = self._schema(value, part)
            elif key in ("name", "description") or not (part.turn is None or _is_harmless(key)):
                tagged[key] = self._value(value, part)
        if function is item:
            return tagged
        beside = {key: value for key, value in item.items() if key != "function"}
        return self._value(beside, part) | {"function": tagged}

    def _schema(self, schema: dict[str, Any], part: ChatPart) -> Any:
        """Some data has the parameters themselves where JSON Schema has its keywords."""
        if "properties" in schema:
            return schema | {"properties": self._keys(schema["properties"], part)}
        return schema if isinstance(schema.get("type"), str) else self._keys(schema, part)

    def _arguments(self, arguments: Any, part: ChatPart) -> Any:
        parsed = as_object(arguments)
        if not isinstance(parsed, dict):
            return self._value(arguments, part)
        tagged = self._keys(parsed, part)
        return json.dumps(tagged) if isinstance(arguments, str) else tagged

    def _keys(self, mapping: Any, part: ChatPart) -> Any:
        if not isinstance(mapping, dict):
            return mapping
        return {self._value(key, part): value for key, value in mapping.items()}

    def _value(self, value: Any, part: ChatPart) -> Any:
        if is_absent(value):
            return value
        if isinstance(value, list):
            return [self._value(item, part) for item in value]
        if isinstance(value, dict):
            inner = {key: self._value(value[key], part) for key in value if not _is_harmless(key)}
            return value | inner
        return f"{value}{self._tag(value if isinstance(value, str) else part.name, part)}"

    def _tag(self, text: str, part: ChatPart) -> str:
        number = self._numbers.setdefault((part.turn, text), len(self._parts))
        if number == len(self._parts):
            self._parts.append(part)
        return _TAG.format(number)


def _is_harmless(key: str) -> bool:
    return key in ("role", "type") or meaning_of(key, is_number=False) is Meaning.BOOKKEEPING
