"""A rule explained, for `mlpack rules ID` and for `docs/reference/rules.md`."""

from __future__ import annotations

from typing import Any

from mlpack.report.tables import Row

_PREFACE = """# Rules

To learn why a finding was made and how to mend it, look up its id here, or run
`mlpack rules order.distinct`. Sources and standings are those for MLPerf. In `general.yaml`, which
is for any run, every rule is a practice.

`python docs/generate.py` writes this page from `rules/`.
"""


def explain(rule: dict[str, Any]) -> list[Row]:
    """Labels and texts, from a rule's `to_dict()`."""
    severity = rule["severity"]
    if not rule["enabled"]:
        severity += ", disabled"
    conditions = [_condition(key, value) for key, value in rule["applies"].items()]
    thresholds = [f"{name} = {value:g}" for name, value in rule["thresholds"].items()]
    texts = {
        "About": rule["description"],
        "Severity": severity,
        "Standing": rule["standing"],
        "Source": rule["source"],
        "Applies to": "; ".join(conditions),
        "Optional for": ", ".join(rule["optional_for"]),
        "Check": ", ".join([rule["check"], *thresholds]),
        "Schedules": "; ".join(map(_schedule, rule["schedules"])),
        "Figures": "; ".join(map(_figure, rule["figures"])),
        "Passes": rule["examples"].get("pass"),
        "Fails": rule["examples"].get("fail"),
        "Remedy": rule["remedy"],
    }
    return [(label, text) for label, text in texts.items() if text]


def page(rules: list[dict[str, Any]]) -> str:
    """The whole of `docs/reference/rules.md`."""
    lines = [_PREFACE]
    for rule in sorted(rules, key=lambda rule: rule["id"]):
        lines += [f"## {rule['id']}", "", f"{rule['title']}.", ""]
        lines += [f"- **{label}:** {text}" for label, text in explain(rule)]
        lines.append("")
    return "\n".join(lines)


def _condition(key: str, value: list[str] | dict[str, str]) -> str:
    if isinstance(value, dict):  # a range of rounds
        listed = " ".join(f"{end} {version}" for end, version in value.items())
    else:
        listed = ", ".join(value)
    return f"{key.replace('_', ' ')}: {listed}"


def _scope(row: dict[str, Any]) -> str:
    names = " and ".join(row["benchmarks"])
    return f"{names} ({_condition('rounds', row['rounds'])})" if "rounds" in row else names


def _figure(figure: dict[str, Any]) -> str:
    words = f"{_scope(figure)}: {figure['key']} is {figure['value']:,}, by {figure['source']}"
    return f"{words}, though logs vary" if figure.get("varies") else words


def _schedule(schedule: dict[str, Any]) -> str:
    unit = schedule.get("unit", "samples")
    interval = f"{schedule['every']:,} {unit}"
    if schedule["every"] == 1:
        interval = "step" if unit == "samples" else "epoch"
    words = f"{_scope(schedule)}: every {interval}"
    if "skip" in schedule:
        most = "up to " if schedule.get("may_skip_fewer") else ""
        words += f", skipping {most}{_by_batch_size(schedule['skip'])}"
    if "start" in schedule:
        words += f", from {_by_batch_size(schedule['start'])} {unit}"
    return words


def _by_batch_size(terms: dict[str, float]) -> str:
    return f"{terms.get('base', 0):,} + {terms.get('per_batch', 0):,} x batch size"
