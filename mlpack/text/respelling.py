"""Other ways to write the same messages, for a template that cannot take them as they are."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from mlpack.text.conversations import Conversation, Message, function_of


def spellings(conversation: Conversation) -> Iterator[Conversation]:
    """First as written. The rest are made only if they are asked for."""
    yield conversation
    plain = replace(conversation, messages=list(map(_with_text, conversation.messages)))
    yield plain
    if any("tool_calls" in message for message in plain.messages):
        for each in (plain, _with_call_ids(plain)):
            yield with_parsed_arguments(each)
            yield _with_arguments(each, _as_text)
    yield replace(plain, messages=list(map(_with_parts, plain.messages)))
    if conversation.calls_were_text:
        yield replace(plain, messages=list(map(_with_calls_as_text, plain.messages)))


def with_parsed_arguments(conversation: Conversation) -> Conversation:
    """OpenAI's format has a call's arguments as JSON text, and most templates expect an object."""
    return _with_arguments(conversation, _as_object)


def with_functions(message: Message, change: Callable[[dict[str, Any]], Any]) -> Message:
    """A copy in which `change` has made each tool call's name and arguments anew."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        function = function_of(call)
        calls.append(change(call) if function is call else call | {"function": change(function)})
    return message | {"tool_calls": calls}


def _with_arguments(conversation: Conversation, convert: Callable[[Any], Any]) -> Conversation:
    def change(function: dict[str, Any]) -> dict[str, Any]:
        return function | {"arguments": convert(function.get("arguments", {}))}

    messages = [with_functions(message, change) for message in conversation.messages]
    return replace(conversation, messages=messages)


def _with_text(message: Message) -> Message:
    content = message.get("content", "")
    if isinstance(content, list) and all(map(is_text_part, content)):
        content = "".join(part["text"] for part in content)
    elif message["role"] == "tool":
        content = _as_text(content)
    return message | {"content": content}


def _with_parts(message: Message) -> Message:
    """The templates of vision models take nothing else."""
    if not isinstance(message["content"], str):
        return message
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_calls_as_text(message: Message) -> Message:
    """As ShareGPT has them, for a template that knows no tools."""
    calls = [_as_text(function_of(call)) for call in message.get("tool_calls", ())]
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(calls)} if calls and not message["content"] else message


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and "type" in part and isinstance(part.get("text"), str)


def _with_call_ids(conversation: Conversation) -> Conversation:
    """ShareGPT has none. Results answer the calls in order, and Mistral wants nine characters."""
    unanswered: deque[Any] = deque()
    messages = []
    for place, message in enumerate(conversation.messages):
        if message.get("tool_calls"):
            numbered = enumerate(message["tool_calls"])
            calls = [{"id": f"call{place:03}{number:02}"} | call for number, call in numbered]
            unanswered = deque(call["id"] for call in calls)
            message = message | {"tool_calls": calls}
        elif message["role"] == "tool" and unanswered:
            message = {"tool_call_id": unanswered.popleft()} | message
        messages.append(message)
    return replace(conversation, messages=messages)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_object(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
