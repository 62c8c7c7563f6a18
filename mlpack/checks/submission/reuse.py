"""Find runs that were handed in under more than one system or organisation."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.result_set import ResultSet


@dataclass(frozen=True, eq=False)
class Filing:
    """Under what names a result set was handed in."""

    folder: Path
    ruleset: str
    organisation: str
    system: str
    description: Mapping[str, Any]


class Match(NamedTuple):
    other: Filing
    runs: int


@dataclass(frozen=True)
class Reuse:
    """One result set beside those that were checked before it."""

    entry: Filing
    runs: int
    sets_compared: int
    matches: list[Match]


class RunIndex:
    """The runs of every result set so far."""

    def __init__(self) -> None:
        self._first_entries: dict[bytes, dict[str, Filing]] = defaultdict(dict)  # in each round
        self._sets = 0

    def add(self, results: ResultSet) -> Reuse | None:
        """None for a set that lies under no system."""
        if results.location.system_folder is None:
            return None
        system = Path(os.path.abspath(results.location.system_folder))
        entry = Filing(
            folder=results.location.folder,
            ruleset=results.ruleset,
            organisation=system.parent.parent.name,
            system=system.name,
            description=results.system.fields,
        )
        prints = dict.fromkeys(map(_identity, results.runs))
        owners = Counter(self._owner(each, entry) for each in prints if each)
        matches = [Match(other, runs) for other, runs in owners.items() if other is not entry]
        reuse = Reuse(entry, len(results.runs), self._sets, matches)
        self._sets += 1
        return reuse

    def _owner(self, fingerprint: bytes, entry: Filing) -> Filing:
        """The first set of the same round to have this run, or else the first of any round."""
        by_round = self._first_entries[fingerprint]
        first_in_round = by_round.setdefault(entry.ruleset, entry)
        return next(iter(by_round.values())) if first_in_round is entry else first_in_round


def _identity(run: LogRun) -> bytes | None:
    """Runs that diverge can share a curve, since they all end up guessing."""
    return (run.loss is None and run.curve) or run.fingerprint
