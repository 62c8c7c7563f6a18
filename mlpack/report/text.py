"""Reports and summaries for a terminal, as lines. The caller escapes them as it prints."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from mlpack.report.grouping import figure_rows, grouped, result_rows, verdict_line
from mlpack.results import OrderSummary, PackSummary, PlanSummary, Report, UnpackSummary

_GENERATED = "These are generated examples with random tokens, not for training."
_STRAYS_SHOWN = 10
_INDENT = " " * 7


def report_lines(report: Report) -> list[str]:
    lines = [*table_lines(rows), ""] if (rows := figure_rows(report.figures)) else []
    groups, explained = grouped(report), set[str]()
    for group in (group for group in groups if group.label not in ("pass", "skip")):
        first = group.first
        details = group.details if first.rule not in explained else group.details[: first.waived]
        lines.append(f"{group.label.upper():<6} {first.rule}  {group.places}")
        lines += [_INDENT + line for line in (first.message, *details)]
        explained.add(first.rule)
    skipped: dict[str, dict[str, None]] = {}  # one missing piece of evidence often stops many rules
    for first in (group.first for group in groups if group.label == "skip"):
        skipped.setdefault(first.message, {})[first.rule] = None
    for reason, rules in skipped.items():
        lines += [f"SKIP   {', '.join(rules)}", _INDENT + reason]
    lines += [
        f"pass   {group.first.rule:<22} {group.first.message}"
        for group in groups
        if group.label == "pass"
    ]
    if table := result_rows(report):
        lines += ["", *table_lines(table)]
    return [
        *lines,
        "",
        *(f"Note: {note}" for note in report.notes),
        f"Rules: {', '.join(report.rule_files)}",
        verdict_line(report),
    ]


def pack_lines(summary: PackSummary) -> list[str]:
    before = 1 - summary.tokens / (summary.sequences * summary.max_length)
    gap, output = summary.packs - summary.lower_bound_packs, shlex.quote(summary.output)
    rows = [
        (
            "Algorithm",
            f"{summary.algorithm}, max length {summary.max_length:,}, {_cap(summary.max_per_pack)}",
        ),
        ("Sequences", f"{summary.sequences:,} ({summary.tokens:,} tokens)"),
        (
            "Packs",
            f"{summary.packs:,}, "
            + (f"within {gap:,} packs of the best possible" if gap else "the best possible"),
        ),
        ("Ratio", f"{summary.ratio:.3f} sequences a pack"),
        ("Padding", f"{before:.2%} before, {1 - summary.efficiency:.2%} after"),
    ]
    if summary.truncated:
        rows.append(
            (
                "Truncated",
                f"{summary.truncated:,} sequences, losing {summary.supervised_tokens_lost:,} supervised tokens",
            )
        )
    if summary.dropped:
        rows.append(
            (
                "Dropped",
                f"{summary.dropped - summary.dropped_empty:,} too long, {summary.dropped_empty:,} empty",
            )
        )
    ranks = (
        f"; it can feed up to {summary.max_ranks:,} ranks, one file each"
        if summary.max_ranks
        else ""
    )
    rows += [
        *_strays(summary.passed_over),
        ("Seed", str(summary.seed)),
        ("Output", f"{summary.output} ({summary.format}){ranks}"),
    ]
    rows.append(
        (
            "Next",
            f"mlpack order {output} --ranks {min(8, summary.max_ranks or 8)} --packs-per-rank 48 -o run_0.parquet",
        )
    )
    if summary.has_tokens and not summary.bert:
        rows.append(
            (
                "To train",
                "see examples/chat_sft.py (Hugging Face Trainer and TRL) and docs/training.md",
            )
        )
    done = [
        f"{summary.output} is already finished, from this source and these settings. Pass --overwrite to redo it."
    ]
    return [_GENERATED] * summary.generated + done * summary.already_done + table_lines(rows)


def plan_lines(summary: PlanSummary) -> list[str]:
    rows = [["algorithm", "per pack", "packs", "ratio", "efficiency", "best possible", "seconds"]]
    for plan in summary.plans:
        gap = f"within {plan.packs - plan.lower_bound_packs:,}"
        rows.append(
            [
                plan.algorithm,
                str(plan.max_per_pack or "any"),
                f"{plan.packs:,}",
                f"{plan.ratio:.4f}",
                f"{plan.efficiency:.3%}",
                gap,
                f"{plan.seconds:.2f}",
            ]
        )
    head = f"{summary.sequences:,} sequences, {summary.tokens:,} tokens, max length {summary.plans[0].max_length:,}"
    head += f"; {summary.truncated:,} truncated, {summary.dropped:,} dropped" * bool(
        summary.truncated or summary.dropped
    )
    seeded = ", ".join(plan.algorithm for plan in summary.plans if plan.depends_on_seed)
    seed = [("Seed", f"{summary.seed} (for {seeded})")] if seeded else []
    tail = [
        ("Lower bound", f"{summary.lower_bound_packs:,} packs"),
        *seed,
        *_strays(summary.passed_over),
    ]
    return [_GENERATED] * summary.generated + [
        head,
        "",
        *table_lines(rows, right_from=1),
        "",
        *table_lines(tail),
    ]


def unpack_lines(summary: UnpackSummary) -> list[str]:
    order = (
        "source order"
        if summary.source_order
        else "stored order, since this data has no sample ids"
    )
    return [
        f"Unpacked {summary.sequences:,} sequences ({summary.tokens:,} tokens) "
        f"from {summary.packs:,} packs to {summary.output}, in {order}."
    ]


def order_lines(summary: OrderSummary, packed: str) -> list[str]:
    check = (
        f"mlpack check {shlex.quote(summary.output)} --packed "
        f"{shlex.quote(packed)} --batch-size {round(summary.batch_size)}"
    )
    return table_lines(
        [
            (
                "Planned",
                f"{summary.steps:,} steps in {summary.epochs:,} epoch{'s' * (summary.epochs > 1)}, "
                f"{summary.sequences:,} sequences",
            ),
            (
                "Batch size",
                f"{summary.batch_size:,.1f} sequences ({summary.ranks:,} ranks of {summary.packs_per_rank:,} packs)",
            ),
            ("Seed", str(summary.seed)),
            ("Output", f"{summary.output} (a planned order, not a record of a run)"),
            ("Next", check),
        ]
    )


def table_lines(rows: Sequence[Sequence[str]], right_from: int | None = None) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = [
        str.ljust if right_from is None or index < right_from else str.rjust
        for index in range(len(widths))
    ]
    return [
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligned, row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _cap(max_per_pack: int) -> str:
    return f"at most {max_per_pack} a pack" if max_per_pack else "no limit a pack"


def _strays(names: list[str]) -> list[tuple[str, str]]:
    more = f" and {len(names) - _STRAYS_SHOWN:,} more (--json lists all)" * (
        len(names) > _STRAYS_SHOWN
    )
    return [("Passed over", ", ".join(names[:_STRAYS_SHOWN]) + more)] * bool(names)
