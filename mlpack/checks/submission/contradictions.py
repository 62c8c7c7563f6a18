"""Where a log and its system description tell of different systems.

Both are free text, so only what each states plainly is compared.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mlpack.checks.submission.logs.events import Log
from mlpack.checks.submission.system import PLACEHOLDER, System

_NODES = re.compile(r"([0-9]{1,6})x")
# Such as H100, GB200, MI325X and L40S. Numbers alone, or other letters, name servers too.
_ACCELERATOR = re.compile(r"(?<![A-Z])(G?[ABHV][1-3]00|MI[1-4][0-9]{2}|L40)(?![0-9])")
_AVAILABILITIES = ("prem", "cloud")
_UNNAMED_ORGANISATION = "reference_implementation"


class Contradiction(NamedTuple):
    key: str  # of the log
    field: str  # of the description


def find_contradictions(log: Log, system: System) -> Iterator[Contradiction]:
    platform = log.text("submission_platform") or ""
    if _has_other_nodes(platform, system):
        yield Contradiction("submission_platform", "number_of_nodes")
    if _differ(_models(platform), _models(system.text("accelerator_model_name"))):
        yield Contradiction("submission_platform", "accelerator_model_name")
    if _differ(_places(log.text("submission_status") or ""), _places(system.text("status"))):
        yield Contradiction("submission_status", "status")
    if _has_other_organisation(log.text("submission_org") or "", system.text("submitter")):
        yield Contradiction("submission_org", "submitter")
    for name in ("number_of_nodes", "accelerators_per_node"):
        if _differ({log.number(name)} - {None}, {system.number(name)} - {None}):
            yield Contradiction(name, name)


def _differ(logged: set, described: set) -> bool:
    return bool(logged and described) and logged.isdisjoint(described)


def _has_other_nodes(platform: str, system: System) -> bool:
    """NVIDIA's code logs "4x<platform>" on four nodes. In "8xA100" it may count accelerators."""
    count = _NODES.match(platform)
    nodes = system.number("number_of_nodes")
    if count is None or nodes is None:
        return False
    counts_accelerators = _ACCELERATOR.search(platform)
    return int(count[1]) not in ([nodes, system.accelerators] if counts_accelerators else [nodes])


def _models(text: str) -> set[str]:
    """A GB200 holds B200s, and descriptions use either name."""
    return {model.removeprefix("G") for model in _ACCELERATOR.findall(text)}


def _places(status: str) -> set[str]:
    return {word for word in _AVAILABILITIES if word in status.lower()}


def _has_other_organisation(logged: str, submitter: str) -> bool:
    """One word in common is enough, as in "Habana" and "Intel-HabanaLabs"."""
    if logged == _UNNAMED_ORGANISATION or PLACEHOLDER.search(f"{logged} {submitter}"):
        return False
    first, second = (re.findall(r"[^\W_]+", name.casefold()) for name in (logged, submitter))
    return bool(first and second) and not (_is_part(first, second) or _is_part(second, first))


def _is_part(words: list[str], name: list[str]) -> bool:
    """An abbreviation is made of the initials."""
    forms = ("".join(name), "".join(word[0] for word in name))
    return any(word in form for word in words for form in forms)
