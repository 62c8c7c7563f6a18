"""Small JSON files that say which work is done. A damaged one says nothing."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

from mlpack.errors import MlpackError
from mlpack.files import write_whole

_CHECKSUM_KEY = "crc32"


def save_receipt(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps(content | {_CHECKSUM_KEY: _checksum(content)}))


def load_receipt(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(content, dict):
        return None
    stated = content.pop(_CHECKSUM_KEY, None)
    return content if stated == _checksum(content) else None


def require_receipt(path: Path) -> dict[str, Any]:
    """For work that this job has just done or checked."""
    content = load_receipt(path)
    if content is None:
        raise damaged_work(path)
    return content


def damaged_work(path: Path) -> MlpackError:
    cause = "this work file was damaged or removed while the job ran"
    return MlpackError(cause, "Run the same command again, which builds it anew.", path)


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
