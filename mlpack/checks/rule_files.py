"""Rule files: load them, follow `extends`, and say where each rule applies."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mlpack.checks.catalogue import CHECKS
from mlpack.checks.yaml_files import SHIPPED, Document, load_document
from mlpack.errors import brief
from mlpack.files import PathLike, explaining_os_errors
from mlpack.results import Status

GENERAL, MLPERF, BERT_CLOSED = "general", "mlperf-training", "mlperf-bert-closed"
FAMILIES = ("order", "coverage", "batch", "pack", "log", "seed", "rcp", "system", "submission")
_REQUIRED = ("title", "check", "severity", "source", "standing")
_MOST_EXTENDS = 16


@dataclass(frozen=True)
class Scope:
    benchmark: str | None = None
    division: str = "closed"
    round: str | None = None


@dataclass(frozen=True)
class Rule:
    id: str
    title: str
    check: str
    severity: Status
    source: str
    standing: str
    thresholds: dict[str, float] = field(default_factory=dict)
    applies: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    remedy: str = ""
    examples: dict[str, str] = field(default_factory=dict)
    enabled: bool = True

    def applies_to(self, scope: Scope) -> bool:
        rounds, this_round = self.applies.get("rounds", {}), _version(scope.round or "99")
        return (
            self.enabled
            and scope.benchmark in self.applies.get("benchmarks", [scope.benchmark])
            and scope.benchmark not in self.applies.get("except_benchmarks", [])
            and scope.division in self.applies.get("divisions", [scope.division])
            and _version(rounds.get("from", 0)) <= this_round
            and (scope.round is None or this_round <= _version(rounds.get("to", 99)))
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class RuleSet:
    name: str
    rules: list[Rule]


def shipped_name(benchmark: str | None, division: str | None) -> str:
    if benchmark == "bert" and division != "open":
        return BERT_CLOSED
    return MLPERF if benchmark or division else GENERAL


def load_rules(file: PathLike = MLPERF) -> RuleSet:
    """Load a rule file, or a shipped one by name: `general`, `mlperf-training` or `mlperf-bert-closed`."""
    path = _locate(str(file), Path())
    with explaining_os_errors(path):
        merged = _merged(path, [])
    name = f"rules/{path.name}" if path.parent == SHIPPED else str(file)
    return RuleSet(name, [Rule(**fields) for fields in merged.values()])


def _locate(name: str, folder: Path, referrer: Path | None = None) -> Path:
    """A file of that name wins over a shipped one, unless it is the file that asks."""
    local = folder / name
    if local.is_file() and (referrer is None or not local.samefile(referrer)):
        return local
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    return shipped.get(name.removeprefix("rules/").removesuffix(".yaml"), local)


def _merged(path: Path, chain: list[Path]) -> dict[str, dict[str, Any]]:
    document, chain = load_document(path, "rules.schema.json"), [*chain, path.resolve()]
    rules: dict[str, dict[str, Any]] = {}
    if (parent_name := document.content.get("extends")) is not None:
        parent = _locate(parent_name, path.parent, path)
        if parent.resolve() in chain or len(chain) > _MOST_EXTENDS:
            cycle = " -> ".join(step.name for step in [*chain, parent])
            raise document.error(
                ["extends"], f"extends forms a cycle, or too long a chain: {cycle}", "Break it."
            )
        if parent.suffix.lower() not in (".yaml", ".yml") or not parent.is_file():
            remedy = f"Give a .yaml file relative to this one, or one of {GENERAL}, {MLPERF}, {BERT_CLOSED}."
            raise document.error(
                ["extends"], f"there is no rule file {brief(parent_name)!r}", remedy
            )
        rules = _merged(parent, chain)
    seen = set()
    for index, stated in enumerate(document.content.get("rules", [])):
        if stated["id"] in seen:
            raise document.error(
                ["rules", index, "id"], f"{stated['id']} is given twice", "Keep one."
            )
        seen.add(stated["id"])
        inherited = rules.get(stated["id"], {})
        rule = rules[stated["id"]] = inherited | stated
        if inherited.get("check") == rule.get("check"):
            rule["thresholds"] = inherited.get("thresholds", {}) | stated.get("thresholds", {})
        _require_callable(rule, document, index)
    return rules


def _require_callable(rule: dict[str, Any], document: Document, index: int) -> None:
    here: list[str | int] = ["rules", index]
    if "check" in rule and rule["check"] not in CHECKS:
        remedy = "`mlpack rules --json` shows the check that each rule calls."
        raise document.error(
            [*here, "check"], f"there is no check {brief(rule['check'])!r}", remedy
        )
    if missing := [key for key in _REQUIRED if key not in rule]:
        cause = f"{rule['id']} overrides no rule, and lacks {', '.join(missing)}"
        raise document.error([*here, "id"], cause, "Correct the id, or state the whole rule.")
    wanted, given = CHECKS[rule["check"]].thresholds, rule.get("thresholds", {})
    for name in sorted(
        set(wanted) ^ set(given)
        | {name for name, value in given.items() if not math.isfinite(value)},
        key=str,
    ):
        cause = f"the threshold {brief(name)!r} is {'unknown, or not finite' if name in given else 'missing'}"
        remedy = f"{rule['check']} takes: {', '.join(sorted(wanted)) or 'none'}."
        raise document.error([*here, "thresholds", name], cause, remedy)


def _version(text: object) -> tuple[int, ...]:
    return (*map(int, re.findall(r"[0-9]+", str(text))), 0)[:2]
