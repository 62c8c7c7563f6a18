"""Reports and summaries for a terminal, as lines. The caller escapes them as it prints."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mlpack.common.results import (
    OrderSummary,
    PackSummary,
    Plan,
    PlanSummary,
    Report,
    UnpackSummary,
    efficiency,
    share_lost,
)
from mlpack.common.wording import counted
from mlpack.report.findings import Group, advice_lines, grouped, standing_lines, verdict_line
from mlpack.report.size_limits import clipped
from mlpack.report.tables import Row, figure_rows, result_header, result_rows

_GENERATED = "These are generated examples with random tokens, not for training."
_TRAINING_HINT = "see docs/fine-tune.md or docs/pre-train.md"
_PLAN_HEADER = ("algorithm", "per pack", "packs", "ratio", "efficiency", "best possible", "seconds")
_SET_HEADER = ("set", "of the packs", "of the tokens", "passes")
_MAX_FILES_SHOWN = 4
_MAX_COLUMNS_SHOWN = 10
_MAX_STRAYS_SHOWN = 10
_MAX_NOTES_SHOWN = 10
_LABEL_WIDTH = len("WAIVED ")
_INDENT = " " * _LABEL_WIDTH
_RULE_WIDTH = 22  # lines up the messages of the shipped rules

# The suggested next command is for one node of MLPerf's BERT.
_SUGGESTED_RANKS = 8
_SUGGESTED_PACKS_PER_RANK = 48


def report_lines(report: Report) -> list[str]:
    lines = []
    figures = figure_rows(report.figures)
    if figures:
        lines += [*table_lines(figures), ""]
    groups = grouped(report)
    lines += _fault_lines([group for group in groups if group.label not in ("pass", "skip")])
    lines += _skip_lines([group for group in groups if group.label == "skip"])
    lines += [_pass_line(group) for group in groups if group.label == "pass"]
    if report.results:
        lines += ["", *table_lines([result_header(report), *result_rows(report)])]
    lines.append("")
    lines += [f"Note: {note}" for note in report.notes]
    lines.append(f"Rules: {', '.join(report.rule_files)}")
    lines.append(verdict_line(report))
    return lines


def _fault_lines(groups: list[Group]) -> list[str]:
    """A rule's advice is given only the first time."""
    lines = []
    advised = set()
    for group in groups:
        finding = group.first
        body = [finding.message, *standing_lines(finding)]
        if finding.rule not in advised:
            body += advice_lines(finding)
            advised.add(finding.rule)
        lines.append(f"{group.label.upper():<{_LABEL_WIDTH}}{finding.rule}  {group.places}")
        lines += [_INDENT + line for line in body]
    return lines


def _skip_lines(groups: list[Group]) -> list[str]:
    """One missing piece of evidence often stops many rules, so they are listed by reason."""
    rules_by_reason: dict[str, list[str]] = defaultdict(list)
    for group in groups:
        rules = rules_by_reason[group.first.message]
        if group.first.rule not in rules:
            rules.append(group.first.rule)
    lines = []
    for reason, rules in rules_by_reason.items():
        lines.append(f"{'SKIP':<{_LABEL_WIDTH}}{', '.join(rules)}")
        lines.append(_INDENT + reason)
    return lines


def _pass_line(group: Group) -> str:
    return f"{'pass':<{_LABEL_WIDTH}}{group.first.rule:<{_RULE_WIDTH}} {group.first.message}"


def pack_lines(summary: PackSummary) -> list[str]:
    lines = []
    if summary.generated:
        lines.append(_GENERATED)
    if summary.already_done:
        lines.append(
            f"{summary.output} is already finished, from this source and these settings. "
            "Pass --overwrite to redo it."
        )
    rows = [
        *_packing_rows(summary),
        *_column_rows(summary),
        *_loss_rows(summary),
        *_read_rows(summary),
        *stray_rows(summary.passed_over),
        ("Seed", str(summary.seed)),
        *_output_rows(summary),
    ]
    return lines + table_lines(rows) + note_lines(summary.notes)


def note_lines(notes: list[str]) -> list[str]:
    lines = [f"Warning: {clipped(note)}" for note in notes[:_MAX_NOTES_SHOWN]]
    if len(notes) > len(lines):
        lines.append(f"There are {len(notes) - len(lines):,} more warnings; --json lists all.")
    return lines


def _packing_rows(summary: PackSummary) -> list[Row]:
    cap = f"at most {summary.max_per_pack}" if summary.max_per_pack else "no limit"
    gap = summary.packs - summary.lower_bound_packs
    quality = f"within {counted(gap, 'pack')} of the best possible" if gap else "the best possible"
    unpacked_efficiency = efficiency(summary.tokens, summary.sequences, summary.max_length)
    return [
        ("Algorithm", f"{summary.algorithm}, max length {summary.max_length:,}, {cap} per pack"),
        ("Sequences", f"{summary.sequences:,} ({counted(summary.tokens, 'token')})"),
        ("Packs", f"{summary.packs:,}, {quality}"),
        ("Ratio", f"{summary.ratio:.3f} sequences per pack"),
        ("Padding", f"{1 - unpacked_efficiency:.2%} before, {1 - summary.efficiency:.2%} after"),
    ]


def _column_rows(summary: PackSummary) -> list[Row]:
    roles = [
        f"{role.replace('_', ' ')}: {_some_of(names, _MAX_COLUMNS_SHOWN)}"
        for role, names in summary.columns.items()
        if names
    ]
    rows: list[Row] = [("" if line else "Columns", role) for line, role in enumerate(roles)]
    if summary.supervised_share is not None:
        rows.append(("Supervised", f"{summary.supervised_share:.2%} of the tokens"))
    return rows


def _loss_rows(summary: PackSummary) -> list[Row]:
    rows: list[Row] = []
    if summary.truncated:
        lost = counted(summary.supervised_tokens_lost, "supervised token")
        if summary.left_without_target:
            lost += f"; {summary.left_without_target:,} are left with no target"
        rows.append(("Truncated", f"{summary.truncated:,} too long, losing {lost}"))
    if summary.dropped:
        too_long = summary.dropped - summary.dropped_empty - summary.dropped_untrained
        dropped = f"{too_long:,} too long, {summary.dropped_empty:,} empty"
        if summary.dropped_untrained:
            dropped += f", {summary.dropped_untrained:,} with no target"
        rows.append(("Dropped", dropped))
    if summary.tokens_lost:
        tokens = counted(summary.tokens_lost, "token")
        rows.append(("Lost", f"{tokens}, {summary.share_lost:.2%} of all"))
    if summary.split_sequences:
        pieces = f"{counted(summary.split_sequences, 'sequence')} into {summary.pieces:,} pieces"
        rows.append(("Split", f"{pieces}, which each count as a sequence above"))
    return rows


def _output_rows(summary: PackSummary) -> list[Row]:
    output = f"{summary.output} ({summary.format})"
    ranks = _SUGGESTED_RANKS
    if summary.max_ranks:
        output += f"; it can feed up to {counted(summary.max_ranks, 'rank')}, one file each"
        ranks = min(ranks, summary.max_ranks)
    order_command = (
        f"mlpack order {shlex.quote(summary.output)} --ranks {ranks} "
        f"--packs-per-rank {_SUGGESTED_PACKS_PER_RANK} -o run_0.parquet"
    )
    rows: list[Row] = [("Output", output), ("Next", order_command)]
    if summary.has_tokens and not summary.bert:
        rows.append(("To train", _TRAINING_HINT))
    return rows


def _read_rows(summary: PackSummary) -> list[Row]:
    if summary.generated or not summary.files_read:
        return []
    return file_rows(summary.files_read)


def file_rows(files_read: list[dict[str, Any]]) -> list[Row]:
    files = [f"{file['name']} ({counted(file['rows'], 'row')})" for file in files_read]
    return [("Read", _some_of(files, _MAX_FILES_SHOWN))]


def stray_rows(names: list[str]) -> list[Row]:
    return [("Passed over", _some_of(names, _MAX_STRAYS_SHOWN))] if names else []


def _some_of(names: list[str], most: int) -> str:
    listed = ", ".join(names[:most])
    if len(names) > most:
        listed += f" and {len(names) - most:,} more (--json lists all)"
    return listed


def plan_lines(summary: PlanSummary) -> list[str]:
    data = (
        f"{counted(summary.sequences, 'sequence')}, {counted(summary.tokens, 'token')}, "
        f"max length {summary.plans[0].max_length:,}"
    )
    if summary.truncated or summary.dropped:
        data += f"; {summary.truncated:,} truncated, {summary.dropped:,} dropped"
        data += f", losing {share_lost(summary.tokens_lost, summary.tokens):.2%} of the tokens"
    if summary.split_sequences:
        data += f"; {summary.split_sequences:,} split"
    plans = table_lines([_PLAN_HEADER, *map(_plan_row, summary.plans)], right_from=1)

    footer: list[Row] = [("Lower bound", counted(summary.lower_bound_packs, "pack"))]
    seeded = [plan.algorithm for plan in summary.plans if plan.depends_on_seed]
    if seeded:
        footer.append(("Seed", f"{summary.seed} (for {', '.join(seeded)})"))
    footer += stray_rows(summary.passed_over)

    lines = [_GENERATED] if summary.generated else []
    return [*lines, data, "", *plans, "", *table_lines(footer), *note_lines(summary.notes)]


def _plan_row(plan: Plan) -> Row:
    return (
        plan.algorithm,
        str(plan.max_per_pack or "any"),
        f"{plan.packs:,}",
        f"{plan.ratio:.3f}",
        f"{plan.efficiency:.2%}",
        f"within {plan.packs - plan.lower_bound_packs:,}",
        f"{plan.seconds:.2f}",
    )


def unpack_lines(summary: UnpackSummary) -> list[str]:
    if summary.source_order:
        order = "source order"
    else:
        order = "stored order, since this data has no sample ids"
    return [
        f"Unpacked {counted(summary.sequences, 'sequence')} ({counted(summary.tokens, 'token')}) "
        f"from {counted(summary.packs, 'pack')} to {summary.output}, in {order}.",
        *note_lines(summary.notes),
    ]


def order_lines(summary: OrderSummary) -> list[str]:
    steps = counted(summary.steps, "step")
    epochs = counted(summary.epochs, "epoch")
    step = f"{counted(summary.ranks, 'rank')} of {counted(summary.packs_per_rank, 'pack')}"
    rows = [
        ("Planned", f"{steps} in {epochs}, {counted(summary.sequences, 'sequence')}"),
        ("Batch size", f"{summary.batch_size:,.1f} sequences ({step})"),
        *_balance_rows(summary),
        ("Seed", str(summary.seed)),
        ("Output", f"{summary.output} (a planned order, not a record of a run)"),
        ("Next", _check_command(summary)),
    ]
    lines = table_lines(rows)
    if len(summary.sets) > 1:
        lines += ["", *table_lines([_SET_HEADER, *map(_set_row, summary.sets)], right_from=1)]
    return lines + note_lines(summary.notes)


def _balance_rows(summary: OrderSummary) -> list[tuple[str, str]]:
    if summary.imbalance_after is None:
        return []
    after = f"the slowest rank costs {summary.imbalance_after:.3f} times the mean"
    before = f"{summary.imbalance_before:.3f} if dealt in turn"
    return [("Balance", f"{after}; {before} (a model of cost)")]


def _check_command(summary: OrderSummary) -> str:
    words = ["mlpack", "check", summary.output]
    for each in summary.sets:
        words += ["--packed", each["path"]]
    if len(summary.sets) > 1:
        words += ["--weights", ",".join(f"{each['weight']:.4g}" for each in summary.sets)]
    return shlex.join([*words, "--batch-size", str(round(summary.batch_size))])


def _set_row(each: dict[str, Any]) -> Row:
    return (
        each["path"],
        f"{each['weight']:.2%}",
        f"{each['token_share']:.2%}",
        f"{each['passes']:,.2f}",
    )


def table_lines(rows: Sequence[Row], right_from: int | None = None) -> list[str]:
    """Rows in aligned columns. Those from the number `right_from` on are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if right_from is None:
        right_from = len(widths)
    lines = []
    for row in rows:
        cells = [
            cell.ljust(widths[column]) if column < right_from else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return lines
