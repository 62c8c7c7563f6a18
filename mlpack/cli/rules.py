from __future__ import annotations

from typing import Annotated

import typer

import mlpack
from mlpack.cli import console
from mlpack.errors import MlpackError
from mlpack.report.rule_pages import explain
from mlpack.report.text import table_lines


def rules(
    rule_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A rule to explain, or a family to list.")
    ] = None,
    rules: console.Rules = None,
    as_json: console.Json = False,
) -> None:
    """List the rules, or explain one."""
    rule_set = mlpack.load_rules(rules) if rules else mlpack.load_rules()
    chosen = [
        rule for rule in rule_set.rules if rule_id in (None, rule.id, rule.id.partition(".")[0])
    ]
    if not chosen:
        raise MlpackError(
            f"there is no rule {rule_id!r}", "`mlpack rules` lists them.", rule_set.name
        )
    document = {"rule_file": rule_set.name, "rules": [rule.to_dict() for rule in chosen]}
    if chosen[0].id == rule_id:
        rows = explain(chosen[0].to_dict())
        console.show(
            document | chosen[0].to_dict(),
            [f"{rule_id}: {chosen[0].title}", "", *table_lines(rows)],
            as_json,
        )
    else:
        table = [
            ("rule", "severity", "standing", "title"),
            *((r.id, r.severity, r.standing, r.title) for r in chosen),
        ]
        console.show(
            document,
            [*table_lines(table), "", f"From {rule_set.name}. `mlpack rules ID` explains one."],
            as_json,
        )
