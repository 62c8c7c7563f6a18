"""Findings and summaries: what every command returns, and what every report shows."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

Status = Literal["pass", "warn", "fail", "skip"]
STATUSES: tuple[Status, ...] = ("fail", "warn", "skip", "pass")


def efficiency(tokens: int, rows: int, max_length: int) -> float:
    """The share of the rows' slots that hold real tokens."""
    return tokens / max(rows * max_length, 1)


def share_lost(tokens_lost: int | None, tokens_kept: int) -> float | None:
    return None if tokens_lost is None else tokens_lost / (tokens_lost + tokens_kept)


class _Summary:
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)  # type: ignore[call-overload]


@dataclass(frozen=True)
class PackSummary(_Summary):
    """What `pack` did."""

    algorithm: str
    sequences: int
    tokens: int
    packs: int
    ratio: float
    efficiency: float
    lower_bound_packs: int
    max_length: int
    max_per_pack: int
    seed: int
    dropped: int  # too long, empty, or with no target
    dropped_empty: int
    truncated: int
    supervised_tokens_lost: int
    format: str
    max_ranks: int | None  # for trainers that deal whole files to ranks
    bert: bool
    has_tokens: bool
    generated: bool
    notice: str | None
    source_digest: str
    passed_over: list[str]  # files beside the data that were not read
    output: str
    already_done: bool = False
    files_read: list[dict[str, Any]] = field(default_factory=list)  # each with a name and rows
    notes: list[str] = field(default_factory=list)  # what the user should know of the data
    # Names, under tokens, per_token, per_masked_token, per_sequence and left_out.
    columns: dict[str, list[str]] = field(default_factory=dict)
    supervised_tokens: int | None = None  # None where no labels go with the tokens, or unknown
    supervised_share: float | None = None
    left_without_target: int = 0  # sequences, by truncation
    split_sequences: int = 0
    pieces: int = 0  # that those became; `sequences` counts each
    tokens_lost: int | None = None  # by truncating and dropping; None if that was not recorded
    share_lost: float | None = None  # of the source's tokens
    dropped_untrained: int = 0


@dataclass(frozen=True)
class Plan:
    """What one algorithm would make of the data."""

    algorithm: str
    packs: int
    ratio: float
    efficiency: float
    seconds: float  # solving only
    max_length: int
    max_per_pack: int
    lower_bound_packs: int
    depends_on_seed: bool = False  # whether another seed may give another number of packs


@dataclass(frozen=True)
class PlanSummary(_Summary):
    """What `plan` found, with a `Plan` for each algorithm."""

    sequences: int
    tokens: int
    dropped: int
    truncated: int
    seed: int
    generated: bool
    plans: list[Plan]
    lower_bound_packs: int
    passed_over: list[str]
    notes: list[str] = field(default_factory=list)
    split_sequences: int = 0
    tokens_lost: int = 0


@dataclass(frozen=True)
class UnpackSummary(_Summary):
    """What `unpack` wrote."""

    sequences: int
    tokens: int
    packs: int
    format: str
    source_order: bool  # false for data without sample ids, which comes back in stored order
    output: str
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class OrderSummary(_Summary):
    """The run that `write_order` planned."""

    seed: int
    ranks: int
    packs_per_rank: int
    epochs: int
    steps: int
    sequences: int
    batch_size: float  # sequences in a full step, on average
    output: str
    planned: bool = True
    # For each set: path, weight, and this run's packs, sequences, tokens, token_share and passes.
    sets: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # With `balance`, the slowest rank's cost over the mean: dealt in turn, and as written.
    imbalance_before: float | None = None
    imbalance_after: float | None = None


@dataclass(frozen=True)
class Finding:
    """What one rule says about one place."""

    rule: str
    status: Status
    message: str
    path: str | None = None
    line: int | None = None
    waived: bool = False
    waiver_reason: str | None = None
    title: str = ""
    source: str = ""
    standing: str = ""
    remedy: str = ""
    blocking: bool = False  # whether it fails the verdict, given --strict and its like
    official: bool = False  # whether the official checkers reject the submission for it
    result_set: str | None = None  # the path of the one that it is about
    rests_on: str | None = None  # the rule whose fault it was skipped for

    @property
    def family(self) -> str:
        return self.rule.partition(".")[0]


@dataclass(frozen=True)
class LogVerdict:
    """Whether one log passes the official compliance rules."""

    path: str
    compliant: bool


@dataclass(frozen=True)
class ResultSetVerdict:
    """The verdicts on one benchmark's runs. None marks one that does not apply."""

    path: str
    benchmark: str | None
    division: str | None
    ruleset: str
    runs: int
    seeds_ok: bool | None
    rcp_ok: bool | None
    scaling_factor: float | None
    minutes: float | None
    verdict: Literal["pass", "fail"] | None = None  # by the findings on it and on its system
    compliant_logs: int | None = None
    energy_joules: float | None = None
    system: str | None = None  # the path of its description


def findings_by_result_set(
    results: list[ResultSetVerdict], findings: list[Finding]
) -> dict[str, list[Finding]]:
    """A finding on a system's description belongs to each result set of that system."""
    by_set: dict[str, list[Finding]] = {result.path: [] for result in results}
    sets_by_system = defaultdict(list)
    for result in results:
        if result.system is not None:
            sets_by_system[os.path.abspath(result.system)].append(result.path)
    for finding in findings:
        if finding.result_set in by_set:
            by_set[finding.result_set].append(finding)
        elif finding.path is not None:
            for path in sets_by_system.get(os.path.abspath(finding.path), []):
                by_set[path].append(finding)
    return by_set


def with_verdicts(
    results: list[ResultSetVerdict], findings: list[Finding]
) -> list[ResultSetVerdict]:
    blocking = findings_by_result_set(results, [each for each in findings if each.blocking])
    return [replace(each, verdict="fail" if blocking[each.path] else "pass") for each in results]


@dataclass(frozen=True)
class Chart:
    """The numbers behind one picture, few enough to draw whatever the size of the data."""

    kind: Literal["bars", "shares", "packs", "line", "scatter", "curves", "spread"]
    title: str
    caption: str
    x_label: str = ""
    y_label: str = ""
    x: list[Any] = field(default_factory=list)
    y: list[Any] = field(default_factory=list)
    band: tuple[list[float], list[float]] | None = None
    level: float | None = None
    marks: dict[str, float] = field(default_factory=dict)  # named places along x
    faded: list[bool] = field(default_factory=list)  # for each curve


@dataclass(frozen=True)
class Report:
    """What `check` or `audit` found."""

    findings: list[Finding]
    rule_files: list[str]
    figures: dict[str, Any] = field(default_factory=dict)
    logs: list[LogVerdict] = field(default_factory=list)
    results: list[ResultSetVerdict] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The files and folders that were read, which a report file must not replace.
    inputs: tuple[str, ...] = field(default=(), compare=False)
    result_charts: dict[str, list[Chart]] = field(default_factory=dict)  # by the set's path

    @property
    def verdict(self) -> Literal["pass", "fail"]:
        return "fail" if any(finding.blocking for finding in self.findings) else "pass"

    @property
    def complete(self) -> bool:
        """Whether every rule had the evidence that it needs."""
        return all(finding.status != "skip" for finding in self.findings)

    @property
    def counts(self) -> Counter[str]:
        """The number of findings with each status."""
        return Counter(finding.status for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "verdict": self.verdict,
            "complete": self.complete,
            **self.figures,
            "rule_files": self.rule_files,
            "unchecked": self.unchecked,
            "notes": self.notes,
            "findings": [dict(vars(finding)) for finding in self.findings],
            "logs": [asdict(log) for log in self.logs],
            "results": [asdict(result) for result in self.results],
        }


@dataclass(frozen=True)
class PrepareSummary(_Summary):
    """What `prepare` wrote."""

    kind: str
    sequences: int
    tokens: int
    supervised_tokens: int  # for BERT, the masked ones
    longest: int
    without_answer: int  # chats with none, or only an empty one; they are kept
    dropped_empty: int
    seed: int | None  # only BERT's examples are random
    tokenizer: dict[str, Any]  # as the manifest records it
    example: list[dict[str, Any]]  # one chat, shortened, as stretches with text and supervised
    files_read: list[dict[str, Any]]  # each with a name and rows
    passed_over: list[str]
    notes: list[str]
    output: str
    already_done: bool = False
    other_columns: list[str] = field(default_factory=list)  # which were left out
