"""What a reviewer asks first of a round: which sets fail or warn, whose they are, and why."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mlpack.report.findings import Group
from mlpack.report.set_pages import SetPage

_MAX_GRAVEST = 3  # of the failures, and again of the warnings
_MAX_ROWS = 100


class Count(NamedTuple):
    """Of result sets."""

    name: str
    failing: int
    warning: int


@dataclass(frozen=True)
class Overview:
    gravest: list[tuple[SetPage, Group]]  # one for each rule
    by_rule: list[Count]
    by_organisation: list[Count]  # of those that have any
    clean_organisations: int


def overview_of(pages: list[SetPage]) -> Overview:
    faults = [(page, group) for page in pages for group in page.groups]
    first_by_rule: dict[str, tuple[SetPage, Group]] = {}
    for page, group in sorted(faults, key=lambda fault: fault[1].urgency):
        first_by_rule.setdefault(group.first.rule, (page, group))
    by_organisation = _count(
        (page.organisation, page.anchor, page.verdict == "fail") for page in pages if page.groups
    )
    by_rule = _count(
        (group.first.rule, page.anchor, group.first.blocking) for page, group in faults
    )
    failures = [fault for fault in first_by_rule.values() if fault[1].first.status == "fail"]
    others = [fault for fault in first_by_rule.values() if fault[1].first.status != "fail"]
    return Overview(
        gravest=failures[:_MAX_GRAVEST] + others[:_MAX_GRAVEST],
        by_rule=by_rule[:_MAX_ROWS],
        by_organisation=by_organisation[:_MAX_ROWS],
        clean_organisations=len({page.organisation for page in pages}) - len(by_organisation),
    )


def _count(faults: Iterable[tuple[str, str, bool]]) -> list[Count]:
    """Each is a name, a set, and whether it fails. A set counts once under each name."""
    sets: dict[str, dict[str, bool]] = defaultdict(dict)
    for name, result_set, fails in faults:
        sets[name][result_set] = sets[name].get(result_set, False) or fails
    tallies = {name: Counter(fails.values()) for name, fails in sets.items()}
    counts = [Count(name, tally[True], tally[False]) for name, tally in tallies.items()]
    return sorted(counts, key=lambda count: (-count.failing, -count.warning, count.name))
