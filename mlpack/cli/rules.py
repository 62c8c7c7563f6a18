from __future__ import annotations

from typing import Annotated

import typer

import mlpack
from mlpack.cli import console, options
from mlpack.report.rule_pages import explain
from mlpack.report.text import table_lines

_HEADER = ("rule", "severity", "standing", "title")


def rules(
    rule_id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A rule to explain, or a family to list."),
    ] = None,
    rules: options.Rules = None,
    as_json: options.Json = False,
) -> None:
    """List the rules, or explain one."""
    rule_set = mlpack.load_rules(rules) if rules else mlpack.load_rules()
    matching = [rule for rule in rule_set.rules if _matches(rule, rule_id)]
    if not matching:
        cause = f"there is no rule {rule_id!r}"
        raise mlpack.MlpackError(cause, "`mlpack rules` lists them.", rule_set.name)

    document = {"rule_file": rule_set.name, "rules": [rule.to_dict() for rule in matching]}
    first = matching[0]
    if first.id == rule_id:
        document |= first.to_dict()
        lines = [f"{first.id}: {first.title}", "", *table_lines(explain(first.to_dict()))]
    else:
        rows = [(rule.id, rule.severity, rule.standing, rule.title) for rule in matching]
        footer = f"From {rule_set.name}. `mlpack rules ID` explains one."
        lines = [*table_lines([_HEADER, *rows]), "", footer, *rule_set.notes]
    console.show(document, lines, as_json=as_json)


def _matches(rule: mlpack.Rule, wanted: str | None) -> bool:
    family = rule.id.partition(".")[0]
    return wanted is None or wanted in (rule.id, family)
