"""What all reports for people share: findings grouped so that one fault in ten logs reads as one."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

from mlpack.results import STATUSES, Finding, Report, ResultSetVerdict

_NUMBER = re.compile(r"(?<![\w.])[-+]?[0-9][0-9,]*(\.[0-9]+)?(e[-+]?[0-9]+)?|result_\w+\.txt")
_STANDINGS = {
    "proposed": "only a proposal, not a binding rule",
    "practice": "a practice, not a binding rule",
}
_PLACES_SHOWN = 3


@dataclass(frozen=True)
class Group:
    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def label(self) -> str:
        return "waived" if self.first.waived else self.first.status

    @property
    def places(self) -> str:
        others = [place_of(finding) for finding in self.findings[1:]]
        folder = os.path.dirname(self.first.path or "")
        shown = [
            os.path.basename(place) if os.path.dirname(place) == folder else place
            for place in others[:_PLACES_SHOWN]
        ]
        if self.first.status == "skip" and len(others) > _PLACES_SHOWN:
            return f"{len(self.findings):,} places"
        return ", ".join(
            [place_of(self.first), *shown]
        ) + f" and {len(others) - len(shown):,} more" * (len(others) > len(shown))

    @property
    def details(self) -> list[str]:
        first = self.first
        lines = [f"waived: {first.waiver_reason}"] * first.waived
        if first.status in ("fail", "warn") and first.source:
            lines += [f"fix: {first.remedy}"] * bool(first.remedy)
            lines.append(f"rule: {first.source} ({_STANDINGS.get(first.standing, first.standing)})")
        return lines


def grouped(report: Report) -> list[Group]:
    """Failures first. A submission's passes are left to its table."""
    groups: dict[tuple, list[Finding]] = {}
    for finding in report.findings:
        if finding.status == "pass" and report.results:
            continue
        shape = "" if finding.status == "pass" else _NUMBER.sub("#", finding.message)
        folder = os.path.dirname(finding.path or "") if finding.status in ("fail", "warn") else ""
        groups.setdefault(
            (finding.status, finding.rule, finding.waiver_reason, folder, shape), []
        ).append(finding)
    return sorted(
        map(Group, groups.values()),
        key=lambda group: (not group.first.blocking, STATUSES.index(group.first.status)),
    )


def place_of(finding: Finding) -> str:
    return f"{finding.path or ''}{f':{finding.line}' if finding.line else ''}"


def full_message(finding: Finding) -> str:
    return ". ".join([finding.message, *(line.rstrip(".") for line in Group([finding]).details)])


def verdict_line(report: Report) -> str:
    counts = report.counts
    words = {"fail": "failed", "warn": "warned", "skip": "skipped", "pass": "passed"}
    tally = ", ".join(
        f"{counts[status]:,} {words[status]}" for status in STATUSES if counts[status]
    )
    parts = [f"{report.verdict.upper()}: {tally}", *report.unchecked]
    if waived := sum(finding.waived for finding in report.findings):
        parts.append(f"{waived:,} waived")
    if report.verdict == "fail" and not counts["fail"]:
        parts.append("--strict or --require makes that a failure")
    return "; ".join(parts)


def result_rows(report: Report) -> list[list[str]]:
    """A header and one row a result set."""
    blocked = {
        path for f in report.findings if f.blocking and f.path for path in _self_and_parents(f.path)
    }
    compliant: dict[str, int] = {}
    for log in report.logs:
        folder = os.path.dirname(log.path) or "."
        compliant[folder] = compliant.get(folder, 0) + log.compliant

    def row(result: ResultSetVerdict) -> list[str]:
        system = os.path.normpath(
            os.path.join(
                result.path,
                "../../../systems",
                os.path.basename(os.path.dirname(result.path)) + ".json",
            )
        )
        official = [
            "-" if value is None else "ok" if value else "no"
            for value in (result.seeds_ok, result.rcp_ok)
        ]
        minutes = "-" if result.minutes is None else f"{result.minutes:.3f}"
        logs = f"{compliant.get(result.path, 0)}/{result.runs}"
        return [
            "fail" if {result.path, system} & blocked else "pass",
            result.benchmark or "?",
            result.division or "?",
            logs,
            *official,
            minutes,
            result.path,
        ]

    header = [
        "verdict",
        "benchmark",
        "division",
        "logs ok",
        "seeds",
        "RCP",
        "minutes",
        "result set",
    ]
    return [header, *map(row, report.results)] if report.results else []


def _self_and_parents(path: str) -> list[str]:
    found = [path]
    while (parent := os.path.dirname(found[-1])) not in ("", found[-1]):
        found.append(parent)
    return [*found, "."]


def figure_rows(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """An audit's figures, as labels and text."""
    if not figures.get("ratio"):
        return []
    packs, bound, ratio = figures["packs"], figures["lower_bound_packs"], figures["ratio"]
    length, count = figures["max_length"], figures["max_per_pack"]
    rows = [
        (
            "Data",
            f"{figures['sequences']:,} sequences, {figures['tokens']:,} tokens, {packs:,} packs ({figures['format']})",
        ),
        ("Ratio", f"{ratio:.3f}" + (f", claimed {figures['claim']:g}" if figures["claim"] else "")),
        (
            "Batch size",
            f"report {figures['batch_size']:,}"
            if figures["batch_size"]
            else f"report {ratio:.3f} times the packs in a step",
        ),
    ]
    if length:
        cap = f"{count} a pack ({figures['max_per_pack_origin']})" if count else "any number a pack"
        rows += [
            ("Limits", f"{length:,} tokens ({figures['max_length_origin']}), {cap}"),
            ("Efficiency", f"{figures['efficiency']:.2%}"),
        ]
    if bound:
        gain = (
            f"{packs - bound:,} fewer"
            if packs >= bound
            else "more than there are, so the packs break the limits"
        )
        rows.append(("Best possible", f"{bound:,} packs at the least ({gain})"))
    if content := figures["content"]:
        rows.append(
            (
                "Content",
                ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in content.items()),
            )
        )
    for name, rates in figures.get("throughput", {}).items():
        shown = (
            f"{kind.replace('_', ' ')} {rate['tokens_per_second']:,.0f} tokens/s, "
            f"{rate['teraflops_per_device']:,.1f} teraFLOP/s per device"
            for kind, rate in rates.items()
        )
        rows.append((name.capitalize(), "; ".join(shown)))
    return rows
