"""Waivers: a finding that was agreed to, with the reason."""

from __future__ import annotations

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from mlpack.checks.engine.yaml_files import load_document
from mlpack.common.results import Finding

_EVERYWHERE = ("*", "**", ".")


@dataclass(frozen=True)
class Waiver:
    rule: str
    path: str
    reason: str
    folder: Path  # of the waiver file

    def covers(self, finding: Finding) -> bool:
        """The waiver's path is the finding's own, or a folder above it."""
        if not fnmatchcase(finding.rule, self.rule):
            return False
        if finding.path is None:
            return self.path in _EVERYWHERE
        own_path = PurePath(os.path.abspath(finding.path))
        paths = [str(path) for path in (own_path, *own_path.parents)]
        # A name with brackets in it is no pattern for itself, so equality is tried too.
        return any(
            path == pattern or fnmatchcase(path, pattern)
            for pattern in self._patterns()
            for path in paths
        )

    def _patterns(self) -> list[str]:
        """The path is read from the waiver file, from the working folder, or from any depth."""
        path = self.path.replace("\\", "/").rstrip("/")
        return [os.path.abspath(self.folder / path), os.path.abspath(path), f"*/{path}"]


def load_waivers(path: Path) -> list[Waiver]:
    content = load_document(path, "waivers.schema.json").content
    entries = content["waivers"] if isinstance(content, dict) else content
    return [
        Waiver(
            rule=entry["rule"].strip(),
            path=entry["path"].strip(),
            reason=entry["reason"].strip(),
            folder=path.parent,
        )
        for entry in entries
    ]
