"""How rule files name benchmarks and rounds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_BENCHMARK_ALIASES = {
    "dlrmv2": "dlrm_dcnv2",
    "dlrm_v2": "dlrm_dcnv2",
    "r-gat": "rgat",
    "rnn-t": "rnnt",
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One row of a table in a rule file."""

    benchmarks: list[str]
    rounds: dict[str, Any] = field(default_factory=dict)

    def is_for(self, benchmark: str | None) -> bool:
        return is_among(benchmark, self.benchmarks)

    def holds_in(self, ruleset: str) -> bool:
        return spans_round(self.rounds, ruleset)


def is_among(benchmark: str | None, names: list[str]) -> bool:
    return any(benchmark in (name, official_spelling(name)) for name in names)


def official_spelling(benchmark: str) -> str:
    """A benchmark's name as logs have it: "BERT" is "bert", and "DLRMv2" is "dlrm_dcnv2"."""
    return _BENCHMARK_ALIASES.get(benchmark.lower(), benchmark.lower())


def spans_round(rounds: Mapping[str, str | float], ruleset: str) -> bool:
    """`rounds` may have a first round as "from", and a last as "to"."""
    first = round_number(rounds.get("from", ruleset))
    last = round_number(rounds.get("to", ruleset))
    return first <= round_number(ruleset) <= last


def round_number(name: str | float) -> list[int]:
    """The major and minor number, from 5, 5.0, "v5.0" or "5.0.0"."""
    numbers = [int(digits) for digits in re.findall(r"[0-9]+", str(name))]
    return [*numbers, 0][:2]
