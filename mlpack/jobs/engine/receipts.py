"""Small JSON files that say which work is done. A damaged one says nothing."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

from mlpack.common.errors import Outage
from mlpack.storage import is_file, open_input

_CHECKSUM_KEY = "crc32"


def sealed(content: dict[str, Any]) -> bytes:
    return json.dumps(content | {_CHECKSUM_KEY: _checksum(content)}).encode()


def load_receipt(path: Path) -> dict[str, Any] | None:
    if not is_file(path):
        return None
    with open_input(path) as file:
        text = file.read()
    try:
        content = json.loads(text)
    except ValueError:
        return None
    if not isinstance(content, dict):
        return None
    stated = content.pop(_CHECKSUM_KEY, None)
    return content if stated == _checksum(content) else None


class DamagedWork(Outage):
    @classmethod
    def at(cls, path: Path) -> DamagedWork:
        cause = "this work file was damaged or removed while the job ran"
        return cls(cause, "Run the same command again, which builds it anew.", path)


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
