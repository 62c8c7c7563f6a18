"""Rule files: load them, follow `extends`, and say where each rule applies."""

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from mlpack.checks.engine.catalogue import CHECKS
from mlpack.checks.engine.figures import Figure
from mlpack.checks.engine.registry import TABLES
from mlpack.checks.engine.scope import is_among, spans_round
from mlpack.checks.engine.yaml_files import SHIPPED, YamlFile, load_document, load_shipped
from mlpack.common.choices import Division
from mlpack.common.errors import brief
from mlpack.common.results import Status
from mlpack.storage import PathLike, explaining_os_errors, local_path

GENERAL = "general"
MLPERF = "mlperf-training"
BERT_CLOSED = "mlperf-bert-closed"
FAMILIES = ("order", "coverage", "batch", "pack", "log", "seed", "rcp", "system", "submission")

_REQUIRED_KEYS = ("title", "check", "severity", "source", "standing")
_MAX_CHAIN = 16  # of files that extend one another

# Thresholds that earlier releases had, and that a user's file may still set.
_OF_LENGTHS = ("class_share", "packer_share", "packer_window", "file_share", "start_share")
_OF_PAIRS = ("doubt_chance", "blocks", "largest_block", "open_files", "many_files_share")
_RETIRED = {
    **dict.fromkeys(("length_over_time", "length_within_steps"), _OF_LENGTHS),
    **dict.fromkeys(("lengths_as_stored", "stored_order"), _OF_LENGTHS),
    "unpredictable": (*_OF_PAIRS, "doubt_share", "sample_share"),
    "different_samples": (*_OF_PAIRS, "sample_excess", "same_start", "fine_blocks"),
    "shuffled_files": ("doubt_chance",),
    "small_blocks": (
        *("chance", "stretch", "together", "min_packs", "min_coverage", "confined_ids"),
        *("block_width", "min_shared", "overlap_tolerance"),
    ),
}

_Fields = dict[str, Any]  # one rule, as YAML gives it


@dataclass(frozen=True)
class Scope:
    """What is being checked, as far as it decides which rules apply."""

    benchmark: str | None = None
    division: str = Division.CLOSED
    round: str | None = None


@dataclass(frozen=True)
class Rule:
    """One rule of a rule file, with all that it inherits."""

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
    schedules: list[dict[str, Any]] = field(default_factory=list)
    figures: list[dict[str, Any]] = field(default_factory=list)
    # Benchmarks that need not have this rule's evidence. Where one does, it is judged.
    optional_for: list[str] = field(default_factory=list)

    def applies_to(self, scope: Scope) -> bool:
        return (
            self.enabled
            and self._covers_benchmark(scope.benchmark)
            and scope.division in self.applies.get("divisions", list(Division))
            and self._covers_round(scope.round)
        )

    def table(self, name: str) -> list[Any]:
        return [TABLES[name](**row) for row in getattr(self, name)]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _covers_benchmark(self, benchmark: str | None) -> bool:
        if is_among(benchmark, self.applies.get("except_benchmarks", [])):
            return False
        return "benchmarks" not in self.applies or is_among(benchmark, self.applies["benchmarks"])

    def _covers_round(self, ruleset: str | None) -> bool:
        return ruleset is None or spans_round(self.applies.get("rounds", {}), ruleset)


@dataclass(frozen=True)
class RuleSet:
    """The rules of one rule file."""

    name: str
    rules: list[Rule]
    files: tuple[Path, ...] = field(default=(), compare=False)  # the user's own, as read
    notes: tuple[str, ...] = ()  # on thresholds that have no effect

    def figures(self, scope: Scope) -> list[Figure]:
        rules = [rule for rule in self.rules if rule.applies_to(scope)]
        return [figure for rule in rules for figure in rule.table("figures")]


def load_rules(file: PathLike = MLPERF) -> RuleSet:
    """Load a rule file, or a shipped one by its name.

    The shipped ones are `general`, `mlperf-training` and `mlperf-bert-closed`.
    """
    path = _locate(str(local_path(file, "`rules`")), Path())
    chain: list[Path] = []
    with explaining_os_errors(path):
        rules = _read_rules(path, chain)
    name = f"rules/{path.name}" if path.parent == SHIPPED else str(file)
    notes = []
    for rule in rules.values():
        for key in sorted(rule["thresholds"].keys() - CHECKS[rule["check"]].thresholds):
            del rule["thresholds"][key]
            notes.append(f"{name}: the threshold {key} of {rule['id']} no longer has any effect")
    loaded = [Rule(**fields) for fields in rules.values()]
    return RuleSet(name, loaded, files=tuple(chain), notes=tuple(notes))


def with_official_rules(rule_set: RuleSet) -> RuleSet:
    """The official checks as they are shipped, whatever a user's file makes of them."""
    own = [rule for rule in rule_set.rules if not CHECKS[rule.check].is_official]
    shipped = load_rules(SHIPPED / f"{MLPERF}.yaml").rules
    official = [rule for rule in shipped if CHECKS[rule.check].is_official]
    return replace(rule_set, rules=official + own)


def _locate(name: str, folder: Path, referrer: Path | None = None) -> Path:
    """A file of that name wins over a shipped one, unless it is the file that asks."""
    local = folder / name
    if local.is_file() and (referrer is None or not local.samefile(referrer)):
        return local
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    return shipped.get(name.removeprefix("rules/").removesuffix(".yaml"), local)


def _read_rules(path: Path, chain: list[Path]) -> dict[str, _Fields]:
    """By id. `chain` holds the files that extend this one, and gains those that are read."""
    if path.parent == SHIPPED:
        return deepcopy(_shipped_rules(path))  # a caller may change the rules that it is given
    return _parse_rules(path, chain)


@cache
def _shipped_rules(path: Path) -> dict[str, _Fields]:
    """Parsed once, since nearly every file extends these."""
    return _parse_rules(path, chain=[])


def _parse_rules(path: Path, chain: list[Path]) -> dict[str, _Fields]:
    is_shipped = path.parent == SHIPPED
    document = load_shipped(path) if is_shipped else load_document(path, "rules.schema.json")
    chain.append(path.resolve())
    rules = _inherited_rules(document, chain)
    seen = set()
    for index, stated in enumerate(document.content.get("rules", [])):
        rule_id = stated["id"]
        if rule_id in seen:
            raise document.error(["rules", index, "id"], f"{rule_id} is given twice", "Keep one.")
        seen.add(rule_id)
        rule = _override(rules.get(rule_id, {}), stated)
        _require_whole_rule(rule, document, index)
        if not is_shipped:
            rule["thresholds"] = _shipped_thresholds()[rule["check"]] | rule["thresholds"]
        _require_thresholds(rule, document, index)
        _require_tables(stated, rule["check"], document, index)
        rules[rule_id] = rule
    return rules


def _inherited_rules(document: YamlFile, chain: list[Path]) -> dict[str, _Fields]:
    name = document.content.get("extends")
    if name is None:
        return {}
    parent = _locate(name, document.path.parent, referrer=document.path)
    if parent.resolve() in chain or len(chain) > _MAX_CHAIN:
        files = " -> ".join(path.name for path in [*chain, parent])
        cause = f"extends forms a cycle, or too long a chain: {files}"
        raise document.error(["extends"], cause, "Break it.")
    if parent.suffix.lower() not in (".yaml", ".yml") or not parent.is_file():
        shipped = f"{GENERAL}, {MLPERF}, {BERT_CLOSED}"
        remedy = f"Give a .yaml file relative to this one, or one of {shipped}."
        raise document.error(["extends"], f"there is no rule file {brief(name)!r}", remedy)
    return _read_rules(parent, chain)


def _override(inherited: _Fields, stated: _Fields) -> _Fields:
    """Thresholds are inherited one by one, unless the rule now calls another check.

    A table's rows are inherited too, after those that are stated, since the first that fits counts.
    """
    rule = inherited | stated
    same_check = inherited.get("check") == rule.get("check")
    kept = inherited.get("thresholds", {}) if same_check else {}
    rule["thresholds"] = kept | stated.get("thresholds", {})
    for table in TABLES:
        rule[table] = stated.get(table, []) + inherited.get(table, [])
    return rule


@cache
def _shipped_thresholds() -> dict[str, dict[str, float]]:
    """The defaults for a user's file: for each check, those of the first shipped rule to call it.

    So a check can gain a threshold without breaking a file that was written before.
    """
    defaults: dict[str, dict[str, float]] = {name: {} for name in CHECKS}
    shipped = _read_rules(SHIPPED / f"{MLPERF}.yaml", chain=[])
    for rule in reversed(shipped.values()):
        defaults[rule["check"]] = rule["thresholds"]
    return defaults


def _require_whole_rule(rule: _Fields, document: YamlFile, index: int) -> None:
    if "check" in rule and rule["check"] not in CHECKS:
        cause = f"there is no check {brief(rule['check'])!r}"
        remedy = "`mlpack rules --json` shows the check that each rule calls."
        raise document.error(["rules", index, "check"], cause, remedy)
    missing = [key for key in _REQUIRED_KEYS if key not in rule]
    if missing:
        cause = f"{rule['id']} overrides no rule, and lacks {', '.join(missing)}"
        remedy = "Correct the id, or state the whole rule."
        raise document.error(["rules", index, "id"], cause, remedy)


def _require_thresholds(rule: _Fields, document: YamlFile, index: int) -> None:
    wanted = CHECKS[rule["check"]].thresholds
    given = rule["thresholds"]
    for name in [*given, *sorted(wanted)]:
        if name not in wanted and name not in _RETIRED.get(rule["check"], ()):
            fault = "unknown"
        elif name not in given:
            fault = "missing"
        elif not math.isfinite(given[name]):
            fault = "not finite"
        else:
            continue
        cause = f"the threshold {brief(name)!r} is {fault}"
        remedy = f"{rule['check']} takes: {', '.join(sorted(wanted)) or 'none'}."
        raise document.error(["rules", index, "thresholds", name], cause, remedy)


def _require_tables(stated: _Fields, check: str, document: YamlFile, index: int) -> None:
    for table in TABLES:
        for place, row in enumerate(stated.get(table, [])):
            keys: list[str | int] = ["rules", index, table, place]
            if table not in CHECKS[check].tables:
                cause = f"the check {check} takes no {table}"
                raise document.error(
                    keys, cause, "`mlpack rules --json` shows which rules have any."
                )
            terms = [*row.values(), *row.get("skip", {}).values(), *row.get("start", {}).values()]
            if any(isinstance(term, float) and math.isnan(term) for term in terms):
                raise document.error(keys, "one of its numbers is NaN", "Give a number.")
            if "skip" in row and "start" in row:
                raise document.error(keys, "this schedule has both skip and start", "Keep one.")
            rounds = row.get("rounds", {})
            if "from" in rounds and not spans_round(rounds, str(rounds["from"])):
                raise document.error(keys, "its rounds end before they begin", "Swap from and to.")
