"""The usual forms of chat data, each read into the messages that a chat template takes.

Reading takes from a row what it understands. All that is left is then accounted for.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from mlpack.common.errors import MlpackError, brief
from mlpack.sequences.columns.meanings import Meaning, meaning_of
from mlpack.text.chat.other_keys import is_absent, loss_flag, require_only_descriptions, waiver
from mlpack.text.preparer import Row

Message = dict[str, Any]

ASSISTANT = "assistant"

_LIST_COLUMNS = ("messages", "conversations", "conversation")
# A row with none of these is no chat.
CHAT_COLUMNS = (*_LIST_COLUMNS, "prompt", "instruction", "chosen")
VARIABLES = "chat_template_kwargs"

_SHAREGPT_CALL = "function_call"
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "tool", "function", "ipython")},
    **dict.fromkeys((ASSISTANT, "gpt", "chatgpt", "model", "bot", "ai", _SHAREGPT_CALL), ASSISTANT),
    "human": "user",
    "observation": "tool",
}
_TURNS_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_REASONING_FIRST = re.compile(r"(\s*<think>.*?</think>)?(.*)", re.DOTALL)
_OTHER_CHATS = re.compile(rf"{'|'.join(_LIST_COLUMNS)}|.*(chosen|rejected).*")
_FORMS = (
    "A chat has messages, prompt and completion, instruction and output (Alpaca), "
    "or conversations (ShareGPT). Name another column of messages with `column`."
)
_CORRECT = "Correct or remove the row."


@dataclass(frozen=True, kw_only=True)
class Conversation:
    messages: list[Message]
    prompt_turns: int = 0  # these first messages are context, even the assistant's
    flagged_out: frozenset[int] = frozenset()  # the places of turns that a flag keeps from the loss
    tools: list[Any] | None = None
    documents: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)  # for the template
    calls_were_text: bool = False  # in the row, each tool call is the text of a turn
    is_plain_pair: bool = False  # a prompt and a completion, as two texts

    @property
    def has_calls(self) -> bool:
        return any("tool_calls" in message for message in self.messages)

    @property
    def answers(self) -> list[int]:
        """The places of the messages to learn from."""
        later = range(self.prompt_turns, len(self.messages))
        own = (place for place in later if self.messages[place]["role"] == ASSISTANT)
        return [place for place in own if place not in self.flagged_out]

    def until(self, turn: int) -> Conversation:
        return replace(self, messages=self.messages[:turn])


def read_conversation(
    row: Row, column: str | None = None, ignore: Collection[str] = ()
) -> tuple[Conversation, list[str]]:
    """The chat, and the names of the columns that are no part of it."""
    reader = _RowReader(row, ignore)
    conversation = reader.conversation(column)
    # A user who names the column has chosen among the chats that a row holds.
    unchosen = filter(_OTHER_CHATS.fullmatch, row if column else ())
    waived = {*ignore, *unchosen}
    rest = {name: value for name, value in reader.rest.items() if not is_absent(value)}
    chat = [conversation.messages, conversation.tools, conversation.documents]
    require_only_descriptions({name: rest[name] for name in rest if name not in waived}, chat)
    return conversation, list(reader.rest)


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """The name and arguments of a tool call or a tool, which may or may not be wrapped."""
    return call["function"] if isinstance(call.get("function"), dict) else call


class _RowReader:
    def __init__(self, row: Row, ignore: Collection[str]) -> None:
        self.rest = dict(row)
        self._row = row
        self._ignore = ignore
        self._flagged_out: list[Message] = []
        self._calls_were_text = False

    def conversation(self, column: str | None) -> Conversation:
        prompt, later = self._turns(column)
        messages = prompt + later
        texts = [self._row.get(name) for name in ("prompt", "completion")]
        is_plain_pair = [turn.get("content") for turn in messages] == texts[: len(messages)]
        if messages and messages[0]["role"] != "system" and (system := self._text("system")):
            messages.insert(0, _message("system", system))
        tools = self._nested("tools", list) or self._nested("functions", list)
        if tools and not ("messages" in self._row and "tools" in self._row):
            tools = list(map(_as_function, tools))
        flagged_out = set(map(id, self._flagged_out))
        return Conversation(
            messages=messages,
            prompt_turns=len(messages) - len(later),
            flagged_out=frozenset(
                at for at, each in enumerate(messages) if id(each) in flagged_out
            ),
            tools=tools or None,  # some templates would explain even an empty list
            documents=self._documents(),
            variables=self._nested(VARIABLES, dict) or {},
            calls_were_text=self._calls_were_text,
            is_plain_pair=is_plain_pair and bool(prompt),
        )

    def _turns(self, column: str | None) -> tuple[list[Message], list[Message]]:
        """Those that the row sets apart as its prompt, and the later ones."""
        row = self._row
        if not column and row.get("chosen") is not None and row.get("rejected") is not None:
            cause = "this is a preference pair (chosen and rejected), with no one answer to learn"
            remedy = (
                "Packs do not serve DPO or reward models. To fine-tune on the chosen answers, "
                "save them as messages, or name a column of whole chats with `column`."
            )
            raise MlpackError(cause, remedy)
        for name in [column] if column else _LIST_COLUMNS:
            if row.get(name) is not None:
                return [], self._messages(name)
        if not column and row.get("prompt") is not None and "completion" in row:
            return self._side("prompt", "user"), self._side("completion", ASSISTANT)
        if not column and row.get("instruction") is not None and "output" in row:
            return [], self._alpaca()
        cause = f"the row has no {repr(column) if column else 'chat'}, only {brief(', '.join(row))}"
        raise MlpackError(cause, _FORMS)

    def _side(self, name: str, role: str) -> list[Message]:
        value = self._row[name]
        if isinstance(value, str) and not _TURNS_AS_TEXT.match(value):
            return [_message(role, self.rest.pop(name))]
        return self._messages(name)

    def _alpaca(self) -> list[Message]:
        messages: list[Message] = []
        for pair in self._nested("history", list) or []:
            if not isinstance(pair, list) or list(map(type, pair)) != [str, str]:
                cause = f"history holds {brief(pair, 60)}, not a question and its answer"
                raise MlpackError(cause, _CORRECT)
            messages += map(_message, ("user", ASSISTANT), pair)
        question = "\n".join(filter(None, [self._text("instruction"), self._text("input")]))
        messages.append(_message("user", question))
        if (answer := self._text("output")) is not None:
            messages.append(_message(ASSISTANT, answer))
        return messages

    def _messages(self, name: str) -> list[Message]:
        messages = []
        for number, turn in enumerate(self._nested(name, list) or [], start=1):
            try:
                messages.append(self._message(turn))
            except MlpackError as error:
                raise MlpackError(f"turn {number} of {name}: {error.cause}", error.remedy) from None
        return messages

    def _message(self, turn: Any) -> Message:
        if not isinstance(turn, dict):
            raise MlpackError(f"it is {brief(turn, 60)!r}, not an object", _CORRECT)
        rest = {key: value for key, value in turn.items() if not is_absent(value)}
        role_key, content_key = ("role", "content") if "role" in rest else ("from", "value")
        speaker = rest.pop(role_key, None)
        rest.pop(content_key, None)
        message: Message = {"role": self._role_of(speaker)}
        if turn.get(content_key) is not None:  # some templates would print a null
            message["content"] = turn[content_key]

        calls = rest.pop("tool_calls", None)
        if speaker.strip().lower() == _SHAREGPT_CALL:
            self._calls_were_text = True
            message["content"], calls = _sharegpt_calls(message.get("content"))
        elif calls is None and "function_call" in rest:  # OpenAI's earlier form
            calls = [_as_function(rest.pop("function_call"))]
        if calls is not None:
            message["tool_calls"] = (
                _parsed(calls, "tool_calls") if isinstance(calls, str) else calls
            )
        _require_sound(message)

        for key, value in rest.items():
            flag = None if key in self._ignore else loss_flag(key, value)
            if flag is None:
                message[key] = value  # the template must be shown to write it
            elif not flag:
                self._flagged_out.append(message)
            elif message["role"] != ASSISTANT and key != "weight":  # 1 is its default
                cause = f"{key!r} asks to train on a turn that is no answer"
                raise MlpackError(cause, f"Leave it out there. {waiver([key])}")
        return message

    def _role_of(self, speaker: Any) -> str:
        if not isinstance(speaker, str):
            raise MlpackError(
                "it has no role", "Give each turn role and content, or from and value."
            )
        role = speaker if speaker in self._ignore else _ROLES.get(speaker.strip().lower())
        if role is None:
            remedy = (
                f"Use one of: {', '.join(_ROLES)}. "
                f"To keep such turns as context, pass `ignore={json.dumps([speaker])}`."
            )
            raise MlpackError(f"{brief(speaker, 40)!r} is no known role", remedy)
        return role

    def _documents(self) -> list[Any] | None:
        """Those for retrieval. A column of this name with anything else is not the template's."""
        value = self._row.get("documents")
        if isinstance(value, str) and re.match(r"\s*\[\s*\{", value):
            value = _parsed(value, "documents")
        if not (
            value and isinstance(value, list) and all(isinstance(each, dict) for each in value)
        ):
            return None
        del self.rest["documents"]
        return value

    def _text(self, name: str) -> str | None:
        value = self.rest.pop(name, None)
        if value is not None and not isinstance(value, str):
            raise MlpackError(f"{name} is not text, but {brief(value, 60)}", _CORRECT)
        return value

    def _nested(self, name: str, kind: type) -> Any:
        """A list or an object, which tables often hold as JSON text."""
        value = self.rest.pop(name, None)
        if isinstance(value, str):
            value = _parsed(value, name) if value.strip() else None
        if value is not None and not isinstance(value, kind):
            expected = "a list" if kind is list else "an object"
            raise MlpackError(f"{name} is not {expected}, but {brief(value, 60)}", _CORRECT)
        return value


def _sharegpt_calls(value: Any) -> tuple[str, list[Any]]:
    """The reasoning that may stand before the calls, and the calls."""
    reasoning = ""
    if isinstance(value, str):
        reasoning, text = _REASONING_FIRST.findall(value)[0]
        value = _parsed(text, "its function_call")
    return reasoning, list(map(_as_function, value if isinstance(value, list) else [value]))


def _require_sound(message: Message) -> None:
    calls = message.get("tool_calls", [])
    if not isinstance(calls, list) or not all(map(_is_call, calls)):
        raise MlpackError("it has a tool call that is not an object with a name", _CORRECT)
    if "content" not in message and not calls and message["role"] != ASSISTANT:
        raise MlpackError("it has no content", _CORRECT)
    content = message.get("content", "")
    parts = content if isinstance(content, list) else []
    is_text = isinstance(content, str | list) and all(isinstance(part, dict) for part in parts)
    if not is_text and message["role"] != "tool":  # a result may be any JSON
        raise MlpackError(f"its content is not text, but {brief(content, 60)}", _CORRECT)
    for kind in (str(part.get("type")) for part in parts if isinstance(part, dict)):
        if meaning_of(kind, is_number=True) is Meaning.MEDIA:
            cause = f"it holds {brief(kind, 40)}, which needs the model's processor"
            raise MlpackError(cause, "Only text can be prepared: remove the row.")


def _is_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(function_of(call).get("name"), str)


def _as_function(item: Any) -> Any:
    """ShareGPT has bare tools and calls, where templates expect them wrapped."""
    is_bare = isinstance(item, dict) and "name" in item and "function" not in item
    return {"type": "function", "function": item} if is_bare else item


def _message(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def _parsed(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise MlpackError(f"{what} is not valid JSON: {brief(text, 60)}", _CORRECT) from None
