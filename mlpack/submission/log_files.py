"""Read MLLOG events from a file. A broken line is noted, and the rest are still read."""

from __future__ import annotations

import codecs
import json
import os
import re
from pathlib import Path

import orjson

from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import BrokenLine, Event, Log, PackingSign

TOKEN = b":::MLLOG "
MAX_LOG_BYTES = 2 << 30
MAX_EVENT_BYTES = 4 << 20
MAX_DEPTH = 64

_OLD_TOKEN = b":::MLL"  # of round 0.6; today's token starts with it
_OLD_LINE = re.compile(r" (?P<seconds>[\d.]+) (?P<key>\w+) ?:\s+(?P<json>.+)", re.ASCII)
_BYTES_SEARCHED_FOR_TOKEN = 16 << 20  # a job may print much before its first event
_BYTES_SEARCHED_FOR_NUL = 4096
_BROKEN_TEXT_KEPT = 1000  # characters: enough to hold the event's key
# Nearly every event is shorter than this, and is spared the test of its size and depth.
_ORDINARY_EVENT_BYTES = 456
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}
_PACKING_SIGN = re.compile(
    rb"""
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
    re.VERBOSE,
)


def looks_like_log(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return _OLD_TOKEN in file.read(_BYTES_SEARCHED_FOR_TOKEN)


def read_log(path: Path, ruleset: str) -> Log:
    """Whatever is wrong with the file is noted in `Log.broken`, and is not raised."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_LOG_BYTES:
            cause = (
                f"it is a broken or looping link, no plain file, or over {MAX_LOG_BYTES:,} bytes"
            )
            return _unreadable(path, cause)
        content = path.read_bytes()
    except OSError as error:
        return _unreadable(path, str(error.strerror))
    # Progress bars end in a bare CR, which ends an event but is not what editors count as a line.
    newline = b"\n" if b"\n" in content else b"\r"
    events, broken = _parse(content, newline, ruleset)
    if not events and not broken:
        broken.append(BrokenLine(None, _why_no_events(content)))
    return Log(path, tuple(events), tuple(broken), _first_packing_sign(content, newline))


def _unreadable(path: Path, cause: str) -> Log:
    return Log(path, broken=(BrokenLine(None, f"the log cannot be read: {cause}"),))


def _why_no_events(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it has no MLLOG line: the file is UTF-16; save it as UTF-8"
    if b"\0" in content[:_BYTES_SEARCHED_FOR_NUL]:
        return "it has no MLLOG line: the file is binary"
    return "it has no MLLOG line"


def _first_packing_sign(content: bytes, newline: bytes) -> PackingSign | None:
    for match in _PACKING_SIGN.finditer(content):
        if not content.endswith(b"un", 0, match.start()):
            line = 1 + content.count(newline, 0, match.start())
            return PackingSign(line, match[0].decode())
    return None


def _parse(content: bytes, newline: bytes, ruleset: str) -> tuple[list[Event], list[BrokenLine]]:
    is_old = official.has_old_log_format(ruleset)
    token = _OLD_TOKEN if is_old else TOKEN
    parse_event = _parse_old_event if is_old else _parse_event
    events = []
    broken = []
    line = 1
    counted_to = 0
    for match in re.finditer(token + rb"([^\r\n]*)", content):
        line += content.count(newline, counted_to, match.start())
        counted_to = match.end()
        # Where ranks write into one line, the last event counts. The official parser reads Latin-1.
        text = match[1].rpartition(token)[2].decode("latin-1")
        try:
            if len(text) > _ORDINARY_EVENT_BYTES or text.count("[") > MAX_DEPTH // 2:
                _require_within_limits(text)
            events.append(parse_event(text, line))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            detail = error.msg if isinstance(error, json.JSONDecodeError) else error
            cause = f"the MLLOG line cannot be read: {brief(detail)}"
            broken.append(BrokenLine(line, cause, text[:_BROKEN_TEXT_KEPT]))
        except KeyError as error:
            broken.append(BrokenLine(line, f"the MLLOG line has no field {error}"))
    return events, broken


def _parse_event(text: str, line: int) -> Event:
    try:
        fields = orjson.loads(text)
        if fields["key"] == "seed":  # orjson rounds integers past 64 bits
            fields = json.loads(text)
    except orjson.JSONDecodeError:
        fields = json.loads(text.strip())  # it takes NaN and Infinity, as the official parser does
    value = {"value": fields["value"], "metadata": fields["metadata"]}
    return Event(
        full_string=text,
        timestamp=float(fields["time_ms"]),
        key=str(fields["key"]),
        value=value,
        lineno=line,
    )


def _parse_old_event(text: str, line: int) -> Event:
    """Round 0.6 wrote the time in seconds, the key, and then JSON."""
    fields = _OLD_LINE.fullmatch(text.rstrip())
    if fields is None:
        raise ValueError("it is not a time, a key and a value")
    value = json.loads(fields["json"])
    if not isinstance(value, dict):
        value = {}
    return Event(
        full_string=text,
        timestamp=float(fields["seconds"]),
        key=fields["key"],
        value=value,
        lineno=line,
    )


def _require_within_limits(text: str) -> None:
    if len(text) > MAX_EVENT_BYTES:
        raise ValueError(f"it is over the limit of {MAX_EVENT_BYTES:,} bytes")
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    depth = 0
    for piece in _STRING_OR_BRACKET.finditer(text):
        depth += _DEPTH_CHANGE.get(piece[0], 0)
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
