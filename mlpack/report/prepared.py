"""What `prepare` did, for a terminal, as lines. The caller escapes them as it prints."""

from __future__ import annotations

import shlex
from typing import Any

from mlpack.common.choices import PrepareKind
from mlpack.common.results import PrepareSummary
from mlpack.common.wording import counted
from mlpack.report.tables import Row
from mlpack.report.text import file_rows, note_lines, stray_rows, table_lines

_HASH_SHOWN = 12
_PACK_OPTIONS = {
    PrepareKind.BERT: "",
    PrepareKind.CHAT: " --max-length 4096 --too-long truncate",
    PrepareKind.TEXT: " --max-length 4096 --too-long split",
}


def prepare_lines(summary: PrepareSummary) -> list[str]:
    lines = []
    if summary.already_done:
        lines.append(
            f"{summary.output} is already finished, from this source and these settings. "
            "Pass --overwrite to redo it."
        )
    if summary.example:
        lines += ["The first chat with targets. Loss is taken on the lines marked train:", ""]
        lines += [*_example_lines(summary.example), ""]
    return lines + table_lines(_rows(summary)) + note_lines(summary.notes)


def _rows(summary: PrepareSummary) -> list[Row]:
    tokenizer = summary.tokenizer
    size = f"{counted(summary.tokens, 'token')}; the longest has {summary.longest:,}"
    share = summary.supervised_tokens / summary.tokens
    rows: list[Row] = [
        ("Tokenizer", f"{tokenizer['name']} (sha256 {tokenizer['sha256'][:_HASH_SHOWN]})"),
        ("Sequences", f"{summary.sequences:,} ({size})"),
        ("Supervised", f"{counted(summary.supervised_tokens, 'token')} ({share:.2%})"),
    ]
    if summary.without_answer:
        rows.append(("No answer", counted(summary.without_answer, "row")))
    if summary.other_columns:
        rows.append(("Left out", f"the columns {', '.join(summary.other_columns)}"))
    rows += [*file_rows(summary.files_read), *stray_rows(summary.passed_over)]
    if summary.seed is not None:
        rows.append(("Seed", str(summary.seed)))
    command = f"mlpack pack {shlex.quote(summary.output)}{_PACK_OPTIONS[PrepareKind(summary.kind)]}"
    return [*rows, ("Output", summary.output), ("Next", command)]


def _example_lines(example: list[dict[str, Any]]) -> list[str]:
    """The marks are in the margin, where no text can imitate them. Line breaks show as escapes."""
    return [
        f"  {'train' if stretch['supervised'] else '':5} | {stretch['text']}" for stretch in example
    ]
