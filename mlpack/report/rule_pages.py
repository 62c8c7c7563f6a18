"""A rule explained, for `mlpack rules ID` and for `docs/rules.md`."""

from __future__ import annotations

from typing import Any

_PREFACE = """# Rules

Generated from `rules/` by `python -m mlpack.report.rule_pages > docs/rules.md`. Sources and standings are those
for MLPerf. In `general.yaml`, which is for any run, every rule is a practice.
"""


def explain(rule: dict[str, Any]) -> list[tuple[str, str]]:
    rows = {
        "About": rule["description"],
        "Severity": rule["severity"] + ", disabled" * (not rule["enabled"]),
        "Standing": rule["standing"],
        "Source": rule["source"],
        "Applies to": "; ".join(
            f"{key.replace('_', ' ')}: {_listed(value)}" for key, value in rule["applies"].items()
        ),
        "Check": rule["check"]
        + "".join(f", {name} = {value:g}" for name, value in rule["thresholds"].items()),
        "Passes": rule["examples"].get("pass"),
        "Fails": rule["examples"].get("fail"),
        "Remedy": rule["remedy"],
    }
    return [(label, text) for label, text in rows.items() if text]


def page(rules: list[dict[str, Any]]) -> str:
    sections = (
        f"## {rule['id']}\n\n{rule['title']}.\n\n"
        + "".join(f"- **{label}:** {text}\n" for label, text in explain(rule))
        for rule in sorted(rules, key=lambda rule: rule["id"])
    )
    return "\n".join([_PREFACE, *sections])


def _listed(value: list[str] | dict[str, str]) -> str:
    return (
        " ".join(f"{key} {item}" for key, item in value.items())
        if isinstance(value, dict)
        else ", ".join(value)
    )


if __name__ == "__main__":
    import mlpack

    print(page([rule.to_dict() for rule in mlpack.load_rules().rules]), end="")
