"""What the user should know of the rows that were prepared, in sentences."""

from __future__ import annotations

from mlpack.formats import raw_rows
from mlpack.jobs.prepare.tokenizing import Tally
from mlpack.sources.source import Source
from mlpack.text.conversations import LOOSE_COLUMNS, USUAL_ROLES
from mlpack.text.preparer import Remark

_SENTENCES = {
    Remark.EMPTY: "Empty rows were left out: {rows}.",
    Remark.NO_ANSWER: "Rows with no answer were kept: {rows}.",
    Remark.EMPTY_ANSWER: "Rows whose answer is empty were kept: {rows}.",
    Remark.NO_END_TOKEN: (
        "The chat template ends an answer with no token, so the labels do not teach the model to "
        "stop: {rows}. A template with marks can say which token does."
    ),
    Remark.DROPPED_TURN: "The chat template left out turns or tool calls: {rows}.",
    Remark.DROPPED_TOOLS: "The chat template left out the tools' definitions: {rows}.",
    Remark.DROPPED_REASONING: "The chat template left out reasoning: {rows}.",
    Remark.DROPPED_TEXT: "The chat template left out the text beside a tool call: {rows}.",
    Remark.QUOTED_ARGUMENTS: (
        "A tool call's arguments are JSON text, which the chat template quoted once more: {rows}. "
        "--parse-arguments gives it the objects that it expects."
    ),
    Remark.CALLS_AS_TEXT: (
        "The chat template knows no tool calls, so each stayed the text of its turn: {rows}."
    ),
    Remark.UNUSED_TEXT: (
        f"Text in one of the columns {', '.join(LOOSE_COLUMNS)} is not in its chat: {{rows}}. "
        "If it belongs there, put it in a turn."
    ),
    Remark.UNKNOWN_ROLE: (
        f"Turns with a role other than {', '.join(USUAL_ROLES)} are taken for no answers: {{rows}}."
    ),
}


def notes_on_rows(tally: Tally, source: Source) -> list[str]:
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


def notes_on_corpora(documents: list[int]) -> list[str]:
    if min(documents) > 1:
        return []
    return [
        "A file, or a long stretch of one, is a single document, so its random next sentences "
        "come from that same document. Put a blank line between documents."
    ]
