"""MLLOG events from a log, with true line numbers. A broken line is noted, and the rest are still read."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from mlpack.errors import brief

MAX_LOG_BYTES, MAX_EVENT_BYTES, MAX_DEPTH = 2 << 30, 4 << 20, 64
TOKEN, _OLD_TOKEN = b":::MLLOG ", b":::MLL"
_OLD_LINE = re.compile(r" ([\d.]+) (\w+) ?:\s+(.+)", re.ASCII)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_PACKING_SIGN = re.compile(
    rb"pack(?:(?:ed_samples|ed_sequences?|ed_data(?:set)?|ing)(?:\", \"value)?['\"]? ?[=:] ?['\"]?(?:[Tt]rue|1\b)"
    rb"|ing_(?:rate|factor|ratio)(?:\", \"value)?['\"]? ?[=:] ?(?:[2-9]|1\.\d*[1-9]))"
)


@dataclass(slots=True)
class Event:
    """The official rule files use these field names."""

    full_string: str
    timestamp: float
    key: str
    value: Any  # {"value": ..., "metadata": ...}
    lineno: int

    @property
    def logged(self) -> Any:
        return self.value.get("value")

    @property
    def metadata(self) -> dict[str, Any]:
        found = self.value.get("metadata")
        return found if isinstance(found, dict) else {}


class BrokenLine(NamedTuple):
    line: int | None
    cause: str
    text: str = ""


@dataclass
class Log:
    path: Path
    events: list[Event] = field(default_factory=list)
    broken: list[BrokenLine] = field(default_factory=list)
    packing_sign: tuple[int, str] | None = None

    @cached_property
    def _by_key(self) -> dict[str, list[Event]]:
        found: dict[str, list[Event]] = {}
        for event in self.events:
            found.setdefault(event.key, []).append(event)
        return found

    def all(self, key: str) -> list[Event]:
        return self._by_key.get(key, [])

    def text(self, key: str) -> str | None:
        return next(
            (event.logged for event in self.all(key) if isinstance(event.logged, str)), None
        )

    def number(self, key: str) -> float | None:
        return next(
            (found for event in self.all(key) if (found := as_number(event.logged)) is not None),
            None,
        )


def as_number(value: object) -> float | None:
    """Finite and of a plausible size, or None."""
    return (
        value
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e18
        else None
    )


def looks_like_log(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return _OLD_TOKEN in file.read(16 << 20)


def read_log(path: Path, ruleset: str) -> Log:
    log = Log(path)
    try:
        if not path.is_file() or path.stat().st_size > MAX_LOG_BYTES:
            raise OSError(
                0, f"it is a broken or looping link, no plain file, or over {MAX_LOG_BYTES:,} bytes"
            )
        content = path.read_bytes()
    except OSError as error:
        log.broken.append(BrokenLine(None, f"the log cannot be read: {error.strerror}"))
        return log
    # Progress bars end in a bare CR, which ends an event but is not what editors count as a line.
    newline = b"\n" if b"\n" in content else b"\r"
    _parse(content, newline, log, old=ruleset.startswith("0.6"))
    if not log.events and not log.broken:
        kind = (
            "UTF-16; save it as UTF-8"
            if content[:2] in (b"\xff\xfe", b"\xfe\xff")
            else "binary"
            if b"\0" in content[:4096]
            else None
        )
        log.broken.append(
            BrokenLine(None, "it has no MLLOG line" + (f": the file is {kind}" if kind else ""))
        )
    for sign in _PACKING_SIGN.finditer(content):
        if content[max(0, sign.start() - 2) : sign.start()] != b"un":
            log.packing_sign = content.count(newline, 0, sign.start()) + 1, sign[0].decode()
            break
    return log


def _parse(content: bytes, newline: bytes, log: Log, old: bool) -> None:
    token, line, counted_to = _OLD_TOKEN if old else TOKEN, 1, 0
    for match in re.finditer(token + rb"([^\r\n]*)", content):
        line, counted_to = line + content.count(newline, counted_to, match.start()), match.end()
        # Where ranks write into one line, the last event counts.
        text = match[1].rpartition(token)[2].decode("latin-1")
        try:
            if len(text) > 4 * MAX_DEPTH + 200 or text.count("[") > MAX_DEPTH // 2:
                _require_modest(text)
            log.events.append(_old_event(text, line) if old else _event(text, line))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            log.broken.append(
                BrokenLine(
                    line,
                    f"the MLLOG line cannot be read: {brief(getattr(error, 'msg', error))}",
                    text[:1000],
                )
            )
        except KeyError as error:
            log.broken.append(BrokenLine(line, f"the MLLOG line has no field {error}"))


def _event(text: str, line: int) -> Event:
    try:
        fields = orjson.loads(text)
        if fields["key"] == "seed":  # orjson rounds integers past 64 bits
            fields = json.loads(text)
    except orjson.JSONDecodeError:
        fields = json.loads(text.strip())  # it takes NaN and Infinity, as the official parser does
    value = {"value": fields["value"], "metadata": fields["metadata"]}
    return Event(text, float(fields["time_ms"]), str(fields["key"]), value, line)


def _old_event(text: str, line: int) -> Event:
    """Round 0.6 wrote the time in seconds, the key, and then JSON."""
    if (fields := _OLD_LINE.fullmatch(text.rstrip())) is None:
        raise ValueError("it is not a time, a key and a value")
    value = json.loads(fields[3])
    return Event(text, float(fields[1]), fields[2], value if isinstance(value, dict) else {}, line)


def _require_modest(text: str) -> None:
    if len(text) > MAX_EVENT_BYTES:
        raise ValueError(f"it is over the limit of {MAX_EVENT_BYTES:,} bytes")
    depth = 0
    for piece in (
        _STRING_OR_BRACKET.finditer(text) if text.count("[") + text.count("{") > MAX_DEPTH else ()
    ):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(piece[0], 0)
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
