"""The usual forms of chat data, each read into the messages that a chat template takes."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from mlpack.errors import MlpackError, brief
from mlpack.text.preparer import Row

Message = dict[str, Any]

ASSISTANT = "assistant"
_LIST_COLUMNS = ("messages", "conversations", "conversation")
# A row with none of these is no chat.
CHAT_COLUMNS = (*_LIST_COLUMNS, "prompt", "instruction", "chosen")
# These sound like parts of a chat, but only some forms have a place for them, or none does.
LOOSE_COLUMNS = ("input", "context", "system", "system_prompt")
USUAL_ROLES = ("system", "developer", "user", ASSISTANT, "tool", "function", "ipython")
OTHER_COLUMNS = (
    *LOOSE_COLUMNS,
    *("completion", "output", "history"),
    *("tools", "documents", "chat_template_kwargs"),
    *("rejected", "label", "kto_tag"),
)
_SHAREGPT_ROLES = {
    "system": "system",
    "human": "user",
    "user": "user",
    "gpt": ASSISTANT,
    "chatgpt": ASSISTANT,
    "model": ASSISTANT,
    "assistant": ASSISTANT,
    "function_call": ASSISTANT,
    "observation": "tool",
    "tool": "tool",
}
_FORMS = (
    "A chat has messages, prompt and completion, instruction and output (Alpaca), "
    "or conversations (ShareGPT). Name another column of messages with `column`."
)
_WAS_TEXT = "\0was text"  # marks a message only while its row is being read
_CORRECT = "Correct or remove the row."


@dataclass(frozen=True, kw_only=True)
class Conversation:
    messages: list[Message]
    prompt_turns: int = 0  # these first messages are context, even the assistant's
    tools: list[Any] | None = None
    documents: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)  # for the template
    calls_were_text: bool = False  # in the row, each tool call is the text of a turn

    @property
    def has_calls(self) -> bool:
        return any(message.get("tool_calls") for message in self.messages)

    @property
    def answers(self) -> list[int]:
        """The places of the messages to learn from. OpenAI's format exempts one by its weight."""
        return [
            place
            for place, message in enumerate(self.messages)
            if message["role"] == ASSISTANT
            and place >= self.prompt_turns
            and message.get("weight") != 0
        ]


def read_conversation(row: Row, column: str | None = None) -> Conversation:
    if column is None:
        _refuse_preferences(row)
    prompt, rest = _turns_of(row, column)
    messages = prompt + rest
    prompt_turns = len(prompt)
    system = _text(row, "system")
    if system and messages and messages[0]["role"] != "system":
        messages.insert(0, _message("system", system))
        prompt_turns += 1
    tools = _nested(row, "tools", list)
    if tools and "messages" not in row:
        tools = [_as_function(tool) for tool in tools]
    calls_were_text = sum(message.pop(_WAS_TEXT, False) for message in messages) > 0
    return Conversation(
        messages=messages,
        prompt_turns=prompt_turns,
        tools=tools or None,  # for an empty list, some templates still explain how to call tools
        documents=_documents(row),
        variables=_nested(row, "chat_template_kwargs", dict) or {},
        calls_were_text=calls_were_text,
    )


def has_unused_text(row: Row, rendered: str) -> bool:
    texts = (row.get(name) for name in LOOSE_COLUMNS)
    return any(isinstance(text, str) and text.strip() not in rendered for text in texts)


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """The name and arguments of a tool call, which may or may not be wrapped."""
    return call["function"] if isinstance(call.get("function"), dict) else call


def _refuse_preferences(row: Row) -> None:
    if row.get("chosen") is not None and row.get("rejected") is not None:
        cause = "this is a preference pair (chosen and rejected), which has no one answer to learn"
        remedy = (
            "Packs do not serve DPO or reward models. To fine-tune on the chosen answers, "
            "save them as messages, or name a column of whole chats with `column`."
        )
        raise MlpackError(cause, remedy)
    if row.get("kto_tag") is False or ("completion" in row and row.get("label") is False):
        cause = "this is unpaired preference data (KTO), and the row's answer is marked as bad"
        raise MlpackError(cause, "Keep only the rows with good answers.")


def _turns_of(row: Row, column: str | None) -> tuple[list[Message], list[Message]]:
    """Those that the row sets apart as its prompt, and the rest."""
    for name in [column] if column else _LIST_COLUMNS:
        if row.get(name) is not None:
            return [], _messages(row, name)
    if not column and row.get("prompt") is not None and "completion" in row:
        return _side(row, "prompt", "user"), _side(row, "completion", ASSISTANT)
    if not column and row.get("instruction") is not None and "output" in row:
        return [], _alpaca(row)
    present = brief(", ".join(name for name, value in row.items() if value is not None))
    lacking = repr(column) if column else "chat"
    raise MlpackError(f"the row has no {lacking}, only {present or 'nothing'}", _FORMS)


def _side(row: Row, name: str, role: str) -> list[Message]:
    if row[name] is None:
        return []
    return [_message(role, row[name])] if isinstance(row[name], str) else _messages(row, name)


def _alpaca(row: Row) -> list[Message]:
    messages: list[Message] = []
    for pair in _nested(row, "history", list) or []:
        if not isinstance(pair, list) or list(map(type, pair)) != [str, str]:
            cause = f"history holds {brief(pair, 60)}, not a question and its answer"
            raise MlpackError(cause, _CORRECT)
        messages += map(_message, ("user", ASSISTANT), pair)
    question = "\n".join(filter(None, [_text(row, "instruction"), _text(row, "input")]))
    messages.append(_message("user", question))
    if (answer := _text(row, "output")) is not None:
        messages.append(_message(ASSISTANT, answer))
    return messages


def _messages(row: Row, name: str) -> list[Message]:
    messages = []
    for number, turn in enumerate(_nested(row, name, list) or [], start=1):
        try:
            messages.append(_checked(_as_message(turn)))
        except MlpackError as error:
            raise MlpackError(f"turn {number} of {name} {error.cause}", error.remedy) from None
    return messages


def _as_message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise MlpackError(f"is {brief(turn, 60)!r}, not an object", _CORRECT)
    # As `apply_chat_template` does, since some templates would print a null.
    message = {key: value for key, value in turn.items() if value is not None}
    if "role" not in message and "from" in message:
        return _from_sharegpt(message.pop("from"), message.pop("value", None), message)
    if message.get("role") in ("function_call", "observation"):
        return _from_sharegpt(message.pop("role"), message.pop("content", None), message)
    return message


def _from_sharegpt(speaker: Any, value: Any, rest: Message) -> Message:
    role = _SHAREGPT_ROLES.get(str(speaker).lower())
    if role is None:
        remedy = f"Use one of: {', '.join(_SHAREGPT_ROLES)}."
        raise MlpackError(f"is from {brief(speaker, 40)!r}, which is no known role", remedy)
    if speaker != "function_call":
        return rest | ({"role": role} if value is None else _message(role, value))
    calls = _parsed(value, "has a function_call that") if isinstance(value, str) else value
    calls = calls if isinstance(calls, list) else [calls]
    tool_calls = [_as_function(call) for call in calls]
    return rest | _message(role, "") | {"tool_calls": tool_calls, _WAS_TEXT: True}


def _checked(message: Message) -> Message:
    if not isinstance(message.get("role"), str):
        raise MlpackError("has no role", "Give each turn role and content, or from and value.")
    if "function_call" in message and "tool_calls" not in message:  # OpenAI's earlier form
        message["tool_calls"] = [_as_function(message["function_call"])]
    calls = message.get("tool_calls", [])
    if not isinstance(calls, list) or not all(map(_is_call, calls)):
        raise MlpackError("has a tool call that is not an object with a name", _CORRECT)
    if "content" not in message and not calls and message["role"] != ASSISTANT:
        raise MlpackError("has no content", _CORRECT)
    content = message.get("content", "")
    if isinstance(content, str) or message["role"] == "tool":  # a result may be any JSON
        return message
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise MlpackError(f"has content that is not text, but {brief(content, 60)}", _CORRECT)
    for part in content:
        if any(medium in str(part.get("type")) for medium in ("image", "audio", "video")):
            cause = f"holds {brief(part['type'], 40)}, which needs the model's processor"
            raise MlpackError(cause, "Only text can be prepared: remove the row.")
    return message


def _is_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(function_of(call).get("name"), str)


def _as_function(item: Any) -> Any:
    """ShareGPT has bare tools and calls, where templates expect them wrapped."""
    is_bare = isinstance(item, dict) and "name" in item and "function" not in item
    return {"type": "function", "function": item} if is_bare else item


def _documents(row: Row) -> list[Any] | None:
    """Those for retrieval. A column of this name with anything else is not the template's."""
    documents = row.get("documents")
    if isinstance(documents, list) and all(isinstance(each, dict) for each in documents):
        return documents or None
    return None


def _message(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def _text(row: Row, name: str) -> str | None:
    value = row.get(name)
    if value is not None and not isinstance(value, str):
        raise MlpackError(f"{name} is not text, but {brief(value, 60)}", _CORRECT)
    return value


def _nested(row: Row, name: str, kind: type) -> Any:
    """A list or an object, which tables often hold as JSON text."""
    value = row.get(name)
    if isinstance(value, str):
        value = _parsed(value, name) if value.strip() else None
    if value is not None and not isinstance(value, kind):
        expected = "a list" if kind is list else "an object"
        raise MlpackError(f"{name} is not {expected}, but {brief(value, 60)}", _CORRECT)
    return value


def _parsed(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise MlpackError(f"{what} is not valid JSON: {brief(text, 60)}", _CORRECT) from None
