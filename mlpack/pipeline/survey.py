"""What the whole data set looks like, decided once from the scans of its parts."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError, brief
from mlpack.formats import reading as containers
from mlpack.formats.containers.lengths import read_lengths
from mlpack.formats.part import Part
from mlpack.pipeline.executors import Executor
from mlpack.pipeline.scan import Facts, ScanJob, scan_task
from mlpack.pipeline.settings import Settings
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.layout import Layout
from mlpack.sources.discovery import Source

# A column of these names that is per token in most rows is damaged in the rest, not per sequence.
_USUALLY_PER_TOKEN = (
    names.LABELS,
    names.SEGMENTS,
    names.POSITION_IDS,
    "token_type_ids",
    *names.LOSS_MASKS,
)


@dataclass(frozen=True)
class Survey:
    lengths: Array
    parts: list[Part]
    first_ids: Array  # of each part, and then the number of sequences
    layout: Layout = field(default_factory=Layout)
    schema: pa.Schema = None  # of the layout's columns
    restored: dict[str, str] = field(
        default_factory=dict
    )  # all-ones columns, with their value type
    padded_width: int | None = None
    masked: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    masked_slots: int = 0
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    content_bytes: int = 0

    def locate(self, sequence: int) -> tuple[str, str]:
        index = int(np.searchsorted(self.first_ids, sequence, "right")) - 1
        part = self.parts[index]
        return (
            part.path,
            f"row {part.first_row + sequence - self.first_ids[index]} (sequence {sequence})",
        )


def survey_source(source: Source, settings: Settings, job: ScanJob, executor: Executor) -> Survey:
    parts = [part for task in job.tasks for part in task]
    if not source.has_tokens:
        pieces = []
        for part in parts:
            with containers.explaining_damage(part.path):
                pieces.append(read_lengths(part.path))
        lengths = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        survey = Survey(lengths, parts, offsets_from(np.array([len(piece) for piece in pieces])))
    else:
        tasks = range(len(job.tasks))
        pending = [
            task for task in tasks if job.folder is None or not job.result_path(task).exists()
        ]
        executor.run(
            "scan",
            scan_task,
            job,
            {task: sum(part.size for part in job.tasks[task]) for task in pending},
        )
        survey = _merge([job.result(task) for task in tasks], parts, settings)
    if not len(survey.lengths):
        raise MlpackError("it holds no sequences", "Check the path.", source.name)
    return survey


def _merge(scans: list, parts: list[Part], settings: Settings) -> Survey:
    facts: list[Facts] = [facts for scan in scans for facts in scan.facts]
    lengths, first_ids = (
        np.concatenate([scan.lengths for scan in scans]),
        offsets_from(np.array([f.rows for f in facts])),
    )
    filled = [(part, found) for part, found in zip(parts, facts, strict=True) if found.rows]
    if not filled:
        return Survey(lengths, parts, first_ids)
    schema, with_gaps = _common_schema(filled)
    mask = next((name for name in names.PADDING_MASKS if name in schema.names), None)
    restored = (
        [mask]
        if mask and mask not in with_gaps and all(found.mask_is_ones for found in facts)
        else []
    )
    if names.has_masked_lm(schema.names) and names.MASKED_WEIGHTS in schema.names:
        restored.append(names.MASKED_WEIGHTS)
    layout = _layout(
        schema, [n for n in schema.names if n not in restored], with_gaps, filled, settings
    )
    widths = {width for found in facts for width in found.widths}
    spans = {
        name: [bound for found in facts for bound in found.ranges.get(name, [])]
        for name in names.BERT_COLUMNS
    }
    return Survey(
        lengths,
        parts,
        first_ids,
        layout,
        pa.schema(
            [
                (name, _storable(schema.field(name).type, name in layout.per_sequence))
                for name in layout.columns
            ]
        ),
        {name: _numpy_name(schema.field(name).type) for name in restored},
        padded_width=widths.pop() if mask and len(widths) == 1 else None,
        masked=np.concatenate([scan.masked for scan in scans]),
        masked_slots=max(found.masked_slots for found in facts),
        ranges={name: (min(span), max(span)) for name, span in spans.items() if span},
        content_bytes=sum(found.content_bytes for found in facts),
    )


def _numpy_name(kind: pa.DataType) -> str:
    name = str(_storable(kind, False).value_type)
    return {"halffloat": "float16", "float": "float32", "double": "float64"}.get(name, name)


def _storable(kind: pa.DataType, per_sequence: bool) -> pa.DataType:
    """Lists that were all empty have no value type yet."""
    return (
        pa.large_list(pa.int32())
        if not per_sequence and pa.types.is_null(kind.value_type)
        else kind
    )


def _common_schema(filled: list[tuple[Part, Facts]]) -> tuple[pa.Schema, set[str]]:
    paths = {found.schema: part.path for part, found in reversed(filled)}
    first, merged, with_gaps = filled[0][0].path, None, set()
    for encoded in dict.fromkeys(found.schema for _, found in filled):
        schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(encoded)))
        with_gaps |= {column.name for column in schema if column.metadata}
        try:
            if merged is not None and (odd := set(merged.names) ^ set(schema.names)):
                raise ValueError(f"only one of them has {', '.join(sorted(odd))}")
            merged = pa.unify_schemas([merged or schema, schema], promote_options="permissive")
        except (ValueError, pa.ArrowException) as error:
            cause = f"its columns disagree with those of {first}: {brief(error, 300)}"
            raise MlpackError(
                cause, "Give shards with the same columns and types.", paths[encoded]
            ) from None
    return merged, with_gaps


def _layout(
    schema: pa.Schema,
    stored: list[str],
    with_gaps: set[str],
    filled: list[tuple[Part, Facts]],
    settings: Settings,
) -> Layout:
    for name in {*settings.per_token, *settings.per_sequence} - set(schema.names):
        cause = f"there is no column {name!r}"
        raise MlpackError(
            cause, f"Choose from: {brief(', '.join(schema.names), 300)}.", filled[0][0].path
        )
    masked_lm = names.has_masked_lm(stored)
    special = (settings.tokens, *((names.MASKED_POSITIONS, names.MASKED_IDS) if masked_lm else ()))
    others = [name for name in stored if name not in special]
    per_token = [
        name
        for name in others
        if name not in settings.per_sequence
        and _is_per_token(name, filled, settings)
        and name not in with_gaps
        and ragged.is_list(schema.field(name).type)
    ]
    per_sequence = tuple(name for name in others if name not in per_token)
    return Layout(settings.tokens, (settings.tokens, *per_token), per_sequence, masked_lm)


def _is_per_token(name: str, filled: list[tuple[Part, Facts]], settings: Settings) -> bool:
    unlike = [(part, found.mismatches[name]) for part, found in filled if name in found.mismatches]
    if not unlike:
        return True
    count, total = sum(count for _, (count, _) in unlike), sum(found.rows for _, found in filled)
    if name in settings.per_token or (name in _USUALLY_PER_TOKEN and 2 * count <= total):
        part, (_, row) = unlike[0]
        cause = f"{name} does not have one value a token here, nor in {count - 1:,} more of {total:,} rows"
        remedy = f"Correct those rows, or keep the column as it is with --per-sequence {name}."
        raise MlpackError(cause, remedy, part.path, f"row {part.first_row + row}")
    return False
