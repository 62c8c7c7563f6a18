"""What the user should know of the rows that were prepared, in sentences."""

from __future__ import annotations

from mlpack.formats.text_files import raw_rows
from mlpack.jobs.prepare.tokenizing import TokenizingCounts
from mlpack.sources.source import Source
from mlpack.text.preparer import Remark

_SENTENCES = {
    Remark.EMPTY: "Empty rows were left out: {rows}.",
    Remark.NO_ANSWER: "Rows with no answer were kept: {rows}.",
    Remark.EMPTY_ANSWER: "Rows whose answer is empty were kept: {rows}.",
    Remark.WAIVED: "The chat template left out parts, as you allowed: {rows}.",
    Remark.EARLIER_REASONING: (
        "The chat template left out the reasoning of turns that are only context: {rows}."
    ),
    Remark.CALLS_AS_TEXT: (
        "The chat template knows no tool calls, so each stayed the text of its turn: {rows}."
    ),
    Remark.QUOTED_TOKEN: "The name of a control token in a chat's text stayed text: {rows}.",
    Remark.ONE_FOR_EACH_ANSWER: (
        "The chat template rewrites earlier turns, so each answer got a sequence: {rows}."
    ),
}


def notes_on_rows(tally: TokenizingCounts, source: Source) -> list[str]:
    notes = []
    total = sum(tally.rows.values())
    for remark, sentence in _SENTENCES.items():
        if remark in tally.remarks:
            file, number = tally.first_remarked[remark]
            path, container, _ = source.files[file]
            first = (
                f"{source.name_of(path)}, {raw_rows.place_of(str(path), container.name, number)}"
            )
            rows = f"{tally.remarks[remark]:,} of {total:,} rows, the first at {first}"
            notes.append(sentence.format(rows=rows))
    return notes
