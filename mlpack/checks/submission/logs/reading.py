"""Read MLLOG events from a file. A broken line is noted, and the rest are still read."""

from __future__ import annotations

import codecs
import json
import os
import re
import sys
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

import orjson

from mlpack.checks.submission.logs.events import BrokenLine, Event, Log, PackingSign
from mlpack.checks.submission.official import mlperf

TOKEN = b":::MLLOG "
MAX_LOG_BYTES = 2 << 30
MAX_EVENT_BYTES = 4 << 20
MAX_DEPTH = 256

_OLD_TOKEN = b":::MLL"  # of round 0.6; today's token starts with it
_OLD_LINE = re.compile(r" (?P<seconds>[\d.]+) (?P<key>\w+) ?:\s+(?P<json>.+)", re.ASCII)
_BLOCK_BYTES = 1 << 20
# Of the keys that no rule reads whole, such as a loss for each step, a long log keeps the first
# and the last in each stretch of this many events, and all in its final stretch.
_STRETCH_EVENTS = 20_000
_MAX_BROKEN_LINES = 10_000  # past which a file is no log
_BYTES_SEARCHED_FOR_TOKEN = 16 << 20  # a job may print much before its first event
_BYTES_SEARCHED_FOR_NUL = 4096
_BROKEN_TEXT_KEPT = 1000  # characters: enough to hold the event's key
# Nearly every event is too short to nest that deep, and is spared the test of its size and depth.
_ORDINARY_EVENT_BYTES = 2 * MAX_DEPTH
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}
_PACKING_SIGN = re.compile(
    r"""
    pack (?:
        # a switch that is on, as an argument or as an MLLOG key
        (?: ed_samples | ed_sequences? | ed_data(?:set)? | ing )
        (?: ",\ "value )? ['"]? \ ? [=:] \ ? ['"]? (?: [Tt]rue | 1\b )
    |
        # a ratio above 1
        ing_ (?: rate | factor | ratio )
        (?: ",\ "value )? ['"]? \ ? [=:] \ ? (?: [2-9] | 1\.\d*[1-9] )
    )
    """,
    re.VERBOSE | re.ASCII,
)


class _NoEvent(ValueError):
    """Says in words why a line is none."""


def looks_like_log(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return _OLD_TOKEN in file.read(_BYTES_SEARCHED_FOR_TOKEN)


def read_log(path: Path, ruleset: str, whole_keys: Container[str] | None = None) -> Log:
    """Whatever is wrong with the file is noted in `Log.broken`, and is not raised.

    Every event of `whole_keys` is kept. A long log keeps only some of the others.
    """
    try:
        if not path.is_file() or path.stat().st_size > MAX_LOG_BYTES:
            cause = (
                f"it is a broken or looping link, no plain file, or over {MAX_LOG_BYTES:,} bytes"
            )
            return _unreadable(path, cause)
        return _read(path, ruleset, whole_keys)
    except OSError as error:
        return _unreadable(path, str(error.strerror))


def _read(path: Path, ruleset: str, whole_keys: Container[str] | None) -> Log:
    # Progress bars end in a bare CR, which ends an event but is not what editors count as a line.
    newline = "\n" if any("\n" in block for block in _blocks(path)) else "\r"
    parser = _Parser(ruleset, newline)
    packing_sign = None
    thinned: list[Event] = []
    for block in _blocks(path):
        packing_sign = packing_sign or _first_packing_sign(block, newline, parser.line)
        parser.feed(block)
        if whole_keys is not None and len(parser.events) > 2 * _STRETCH_EVENTS:
            thinned += _thin(parser.events[:-_STRETCH_EVENTS], whole_keys)
            del parser.events[:-_STRETCH_EVENTS]
        if len(parser.broken) > _MAX_BROKEN_LINES:
            return _unreadable(path, f"over {_MAX_BROKEN_LINES:,} of its MLLOG lines are broken")
    if not parser.events and not parser.broken:
        parser.broken.append(BrokenLine(None, _why_no_events(path)))
    return Log(path, (*thinned, *parser.events), tuple(parser.broken), packing_sign)


def _blocks(path: Path) -> Iterator[str]:
    """Each ends with a line, unless that is too long for an event."""
    # The official parser reads Latin-1 too.
    with path.open(encoding="latin-1", newline="") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block + file.readline(2 * MAX_EVENT_BYTES)


def _thin(events: list[Event], whole_keys: Container[str]) -> list[Event]:
    first_lines = {event.key: event.lineno for event in reversed(events)}
    last_lines = {event.key: event.lineno for event in events}
    ends = {*first_lines.values(), *last_lines.values()}
    return [
        event
        for event in events
        if event.key in whole_keys or event.lineno in ends or event.full_string
    ]


def _unreadable(path: Path, cause: str) -> Log:
    return Log(path, broken=(BrokenLine(None, f"the log cannot be read: {cause}"),))


def _why_no_events(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_BYTES_SEARCHED_FOR_NUL)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it has no MLLOG line: the file is UTF-16; save it as UTF-8"
    if b"\0" in head:
        return "it has no MLLOG line: the file is binary"
    return "it has no MLLOG line"


def _first_packing_sign(block: str, newline: str, first_line: int) -> PackingSign | None:
    for match in _PACKING_SIGN.finditer(block):
        if not block.endswith("un", 0, match.start()):
            return PackingSign(first_line + block.count(newline, 0, match.start()), match[0])
    return None


class _Parser:
    """Collects the events and the broken lines of one log, a block at a time."""

    def __init__(self, ruleset: str, newline: str) -> None:
        self.events: list[Event] = []
        self.broken: list[BrokenLine] = []
        self.line = 1
        self._newline = newline
        is_old = mlperf.has_old_log_format(ruleset)
        self._token = (_OLD_TOKEN if is_old else TOKEN).decode()
        self._decode: Callable[[str], Any] = _decode_old_line if is_old else orjson.loads

    def feed(self, block: str) -> None:
        before, *pieces = block.split(self._token)
        line = self.line + before.count(self._newline)
        for piece in pieces:
            text, line_feed, rest = piece.partition("\n")
            if "\r" in text:
                self._add(text.partition("\r")[0], line)
                line += piece.count(self._newline)
            elif line_feed:
                self._add(text, line)
                line += 1 + rest.count("\n")
            elif piece is pieces[-1]:  # where ranks write into one line, the last event counts
                self._add(text, line)
        self.line = line

    def _add(self, text: str, line: int) -> None:
        try:
            self.events.append(self._parse(text, line))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            cause = f"the MLLOG line cannot be read: {_detail(error)}"
            self.broken.append(BrokenLine(line, cause, text[:_BROKEN_TEXT_KEPT]))
        except KeyError as error:
            cause = f"the MLLOG line has no field {error}"
            self.broken.append(BrokenLine(line, cause, text[:_BROKEN_TEXT_KEPT]))

    def _parse(self, text: str, line: int) -> Event:
        """This runs for every event, so it makes few calls."""
        if len(text) > _ORDINARY_EVENT_BYTES:
            _require_within_limits(text)
        try:
            fields = self._decode(text)
        except orjson.JSONDecodeError:
            fields = json.loads(text.strip())  # it takes NaN, as the official parser does
        key = sys.intern(str(fields["key"]))
        metadata = fields["metadata"]
        if not isinstance(metadata, dict):
            metadata = {}
        if key != "seed":  # only the seed rule asks where an event was logged, and paths are large
            metadata.pop("file", None)
            metadata.pop("lineno", None)
        elif self._decode is orjson.loads:
            fields = json.loads(text.strip())  # orjson rounds integers past 64 bits
        has_rcp_word = (
            "eval_accuracy" in text
            or "eval_error" in text
            or "train_samples" in text
            or "global_batch_size" in text
            or "submission_benchmark" in text
        )
        kept_text = text if has_rcp_word else ""
        return Event(float(fields["time_ms"]), key, fields["value"], metadata, line, kept_text)


def _detail(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return error.msg
    if isinstance(error, _NoEvent):
        return str(error)
    return "it is not a JSON object with a number as its time_ms"


def _decode_old_line(text: str) -> dict[str, Any]:
    """Round 0.6 wrote the time in seconds, the key, and then JSON."""
    parts = _OLD_LINE.fullmatch(text.rstrip())
    if parts is None:
        raise _NoEvent("it is not a time, a key and a value")
    stated = json.loads(parts["json"])
    if not isinstance(stated, dict):
        stated = {}
    return {
        "time_ms": parts["seconds"],
        "key": parts["key"],
        "value": stated.get("value"),
        "metadata": stated.get("metadata"),
    }


def _require_within_limits(text: str) -> None:
    if len(text) > MAX_EVENT_BYTES:
        raise _NoEvent(f"it is over the limit of {MAX_EVENT_BYTES:,} bytes")
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    depth = 0
    for piece in _STRING_OR_BRACKET.finditer(text):
        depth += _DEPTH_CHANGE.get(piece[0], 0)
        if depth > MAX_DEPTH:
            raise _NoEvent(f"it nests deeper than the limit of {MAX_DEPTH} levels")
