"""Other ways to write the same messages, for a template that cannot take them as they are."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from mlpack.text.chat.conversations import Conversation, Message, function_of

Spelling = Callable[[Conversation], Conversation]


def spellings(conversation: Conversation, *, only_objects: bool) -> list[Spelling]:
    """In the order to try them. A server hands a template the arguments of a call as an object."""
    found: list[list[Spelling]] = [[_with_objects], [_with_objects, _with_plain_content]]
    if conversation.has_calls:
        found.append([_with_objects, _with_plain_content, _with_call_ids])
    if conversation.has_calls and not only_objects:
        found += [
            [_with_texts, _with_plain_content],
            [_with_texts, _with_plain_content, _with_call_ids],
        ]
    found.append([_with_objects, _with_plain_content, partial(_with_each, _with_parts)])
    if conversation.calls_were_text:
        found.append([_with_plain_content, partial(_with_each, _with_calls_as_text)])
    return [partial(reduce, lambda written, step: step(written), steps) for steps in found]


def as_object(value: Any) -> Any:
    try:
        return json.loads(value or "{}") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _with_objects(conversation: Conversation) -> Conversation:
    return _with_arguments(conversation, as_object)


def _with_texts(conversation: Conversation) -> Conversation:
    return _with_arguments(conversation, _as_text)


def _with_plain_content(conversation: Conversation) -> Conversation:
    return _with_each(_with_text, conversation)


def _with_each(change: Callable[[Message], Message], conversation: Conversation) -> Conversation:
    return replace(conversation, messages=list(map(change, conversation.messages)))


def _with_arguments(conversation: Conversation, convert: Callable[[Any], Any]) -> Conversation:
    def in_call(call: dict[str, Any]) -> dict[str, Any]:
        function = function_of(call)
        changed = function | {"arguments": convert(function.get("arguments", {}))}
        return changed if function is call else call | {"function": changed}

    def in_message(message: Message) -> Message:
        calls = list(map(in_call, message.get("tool_calls", ())))
        return message | {"tool_calls": calls} if calls else message

    return _with_each(in_message, conversation)


def _with_text(message: Message) -> Message:
    content = message.get("content", "")
    is_text = isinstance(content, list) and all(map(is_text_part, content))
    if message["role"] == "tool" and not is_text:
        content = _as_text(content)
    elif isinstance(content, list):  # any other part is then missed, and named
        content = "".join(part["text"] for part in content if is_text_part(part))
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
    return (
        rest | {"content": "\n".join(filter(None, [message["content"], *calls]))} if calls else rest
    )


def is_text_part(part: Any) -> bool:
    is_named_so = isinstance(part, dict) and str(part.get("type")).endswith("text")
    return is_named_so and isinstance(part.get("text"), str)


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
