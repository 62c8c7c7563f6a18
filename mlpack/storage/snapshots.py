"""What one command has learnt of its files, so that it asks each question once.

Outside a `snapshot`, nothing is remembered. Inside one, not even its own writes are seen.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Answer = TypeVar("_Answer")

_MAX_CONTENT_BYTES = 32 << 20


@dataclass
class Snapshot:
    answers: dict[Hashable, Any] = field(default_factory=dict)
    contents: OrderedDict[Hashable, bytes] = field(default_factory=OrderedDict)  # oldest first
    content_bytes: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def keep(self, question: Hashable, answer: Any) -> None:
        if not isinstance(answer, bytes):
            self.answers[question] = answer
            return
        with self.lock:
            self.content_bytes += len(answer) - len(self.contents.pop(question, b""))
            self.contents[question] = answer
            while self.content_bytes > _MAX_CONTENT_BYTES:
                self.content_bytes -= len(self.contents.popitem(last=False)[1])


_current: ContextVar[Snapshot] = ContextVar("snapshot")


@contextmanager
def snapshot() -> Iterator[None]:
    """A fresh view of all files. A thread shares it if it runs in a copy of this context."""
    token = _current.set(Snapshot())
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Snapshot:
    return _current.get(None) or Snapshot()


def remembered(question: Hashable, ask: Callable[[], _Answer]) -> _Answer:
    """Of answers that are bytes, only the latest few megabytes are kept."""
    seen = current()
    if question in seen.answers:
        return seen.answers[question]
    answer: Any = seen.contents.get(question)
    if answer is None:
        answer = ask()
        seen.keep(question, answer)
    return answer
