"""What the whole data set looks like, decided once from the scans of its parts."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.formats import reading
from mlpack.formats.containers.lengths import read_lengths
from mlpack.formats.part import Part
from mlpack.jobs.pack import limits
from mlpack.jobs.pack.cut_files import require_cuts_hid_nothing, with_first_rows
from mlpack.jobs.pack.limits import LengthChanges
from mlpack.jobs.pack.padding import notes_on_padding, require_plain_padding
from mlpack.jobs.pack.part_facts import PartFacts, add_counts
from mlpack.sequences import ragged
from mlpack.sequences.bert import has_steady_markers
from mlpack.sequences.columns.boundaries import Votes, winning_mark
from mlpack.sequences.columns.facts import ColumnFacts
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MASKED_WEIGHTS,
    MAX_FIRST_POSITION,
    Layout,
    Role,
    has_masked_lm,
)
from mlpack.sequences.columns.source_layout import SourceColumns, layout_of_source, notes_on_columns
from mlpack.sequences.columns.targets import Shift
from mlpack.sequences.columns.types import merge_schemas
from mlpack.sequences.columns.unsigned import with_unsigned
from mlpack.sequences.faults import PackFault
from mlpack.sequences.narrowing import most_bits, narrowed_schema
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source

ScannedParts = list[tuple[Part, PartFacts]]


class ScanResult(NamedTuple):
    """Of one task."""

    facts: list[PartFacts]
    lengths: Array
    masked_counts: Array  # empty unless the scan was asked for them


@dataclass(frozen=True, kw_only=True)
class Statistics:
    lengths: Array
    parts: list[Part]
    first_ids: Array  # of each part, and then the number of sequences
    layout: Layout = field(default_factory=Layout)
    schema: pa.Schema = None  # of the layout's columns
    spill_schema: pa.Schema = None  # the same, perhaps with narrower integers
    restored: dict[str, str] = field(default_factory=dict)  # columns of ones, with their types
    padded_width: int | None = None
    masked_counts: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    masked_slots: int = 0
    value_ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    labels_are_tokens: bool = True  # each label is its own token, or none
    content_bytes: int = 0
    notes: tuple[str, ...] = ()
    # The signs of a wrong boundary that the source's own sequences show.
    inherited_faults: tuple[PackFault, ...] = ()
    untrained: Array | None = None  # with `drop_untrained`, a flag for each sequence
    is_cache_usable: bool = False  # whether the scan trimmed its rows as the layout wants them

    def locate(self, sequence: int) -> tuple[str, str]:
        """The file and the place of a sequence, for an error."""
        index = int(np.searchsorted(self.first_ids, sequence, "right")) - 1
        part = self.parts[index]
        row = part.first_row + sequence - self.first_ids[index]
        return part.path, f"row {row} (sequence {sequence})"

    def fit_lengths(self, options: PackOptions) -> LengthChanges:
        """Change `lengths` to what is left of each sequence."""
        changes = limits.fit_lengths(
            self.lengths,
            options,
            locate=self.locate,
            padded_width=self.padded_width,
            untrained=self.untrained,
        )
        limits.require_cuttable(self.layout, self.schema, options, changes, self.parts[0].path)
        return changes


def statistics_of(
    source: Source, options: PackOptions, parts: list[Part], results: list[ScanResult]
) -> Statistics:
    """A source that has only lengths needs no `results`."""
    statistics = None
    if parts:
        statistics = (
            _merge(results, parts, options) if source.has_tokens else _statistics_of_lengths(parts)
        )
    if statistics is None or not len(statistics.lengths):
        raise MlpackError("it holds no sequences", "Check how it was chosen.", source.name)
    # Prepared examples have no padding that would show the limits they were made for.
    return replace(
        statistics,
        padded_width=source.preparation.max_length or statistics.padded_width,
        masked_slots=source.preparation.max_masked or statistics.masked_slots,
    )


def _statistics_of_lengths(parts: list[Part]) -> Statistics:
    pieces = []
    for part in parts:
        with reading.explaining_damage(part.path):
            pieces.append(read_lengths(part.path))
    # One piece may be most of the job's memory, so it is not copied.
    lengths = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    first_ids = offsets_from(np.array([len(piece) for piece in pieces]))
    return Statistics(lengths=lengths, parts=parts, first_ids=first_ids)


def _merge(results: list[ScanResult], parts: list[Part], options: PackOptions) -> Statistics:
    all_facts = [facts for result in results for facts in result.facts]
    lengths = np.concatenate([result.lengths for result in results])
    first_ids = offsets_from(np.array([facts.rows for facts in all_facts]))
    parts = with_first_rows(parts, all_facts)
    scanned = [(part, facts) for part, facts in zip(parts, all_facts, strict=True) if facts.rows]
    require_cuts_hid_nothing(scanned)
    if not scanned:
        return Statistics(lengths=lengths, parts=parts, first_ids=first_ids)

    if not options.not_packed:
        _require_unpacked(scanned)
    columns = _source_columns(scanned)
    layout = layout_of_source(
        columns,
        tokens=options.tokens,
        per_token=options.per_token,
        per_sequence=options.per_sequence,
    )
    widths = {width for facts in all_facts for width in facts.width_range}
    mask = Role.PADDING_MASK.find(columns.schema.names)
    if not options.padding_as_is:
        require_plain_padding(scanned, columns, layout, lengths)
    if any(facts.is_padded_left for facts in all_facts):
        limits.require_no_places(
            layout, columns.schema, options, "padding is taken from the left", columns.path
        )
    has_mask = mask is not None and columns.facts[mask].present > 0
    is_padded = (has_mask or options.pad_token is not None) and len(widths) == 1
    schema = _stored_schema(columns.schema, layout)
    is_cache_usable = all(facts.is_cached_as(layout) for facts in all_facts)
    return Statistics(
        lengths=lengths,
        parts=parts,
        first_ids=first_ids,
        layout=layout,
        schema=schema,
        spill_schema=_spill_schema(schema, layout, all_facts) if is_cache_usable else schema,
        restored={name: _value_type(columns.schema.field(name).type) for name in columns.left_out},
        padded_width=widths.pop() if is_padded else None,
        masked_counts=np.concatenate([result.masked_counts for result in results]),
        masked_slots=max(facts.masked_slots for facts in all_facts),
        value_ranges=_value_ranges(all_facts),
        labels_are_tokens=not any(shift.unlike_own for shift in columns.shifts.values()),
        content_bytes=sum(facts.content_bytes for facts in all_facts),
        notes=(
            *notes_on_columns(columns, layout, per_sequence=options.per_sequence),
            *notes_on_padding(all_facts, mask),
        ),
        inherited_faults=_inherited_faults(all_facts),
        is_cache_usable=is_cache_usable,
    )


def _require_unpacked(scanned: ScannedParts) -> None:
    """All rows vote, since a few may look packed by chance, and the first may be packs of one."""
    totals: dict[str, list[int]] = {}
    for _, facts in scanned:
        for description, votes in facts.votes.items():
            add_counts(totals, description, votes)
    mark = winning_mark({description: Votes(*votes) for description, votes in totals.items()})
    if mark is None:
        return
    remedy = (
        "Use `mlpack audit`, or `mlpack unpack` it first. "
        "If each row is one sequence, pass `not_packed=True`."
    )
    for part, facts in scanned:
        if Votes(*facts.votes.get(mark.description, ())).packed:
            raise MlpackError(f"this data is already packed: {mark.description}", remedy, part.path)


def _source_columns(scanned: ScannedParts) -> SourceColumns:
    schema = _common_schema(scanned)
    columns: dict[str, ColumnFacts] = defaultdict(ColumnFacts)
    shifts: dict[str, list[int]] = {}
    rows = 0
    for _, facts in scanned:
        for name, own in facts.columns.items():
            columns[name].extend(own, first_row=rows)
        for name, shift in facts.shifts.items():
            add_counts(shifts, name, shift)
        rows += facts.rows

    # A trainer would take a mask of ones for one long sequence, so packs do not store it.
    left_out = []
    masks = Role.PADDING_MASK.find_all(schema.names)
    if any(len(Role.PADDING_MASK.find_all(facts.columns)) > 1 for _, facts in scanned):
        masks = masks[:1]  # only that one was read as the mask
    if all(facts.mask_is_ones for _, facts in scanned):
        left_out += [mask for mask in masks if columns[mask].present]
    if has_masked_lm(schema.names) and MASKED_WEIGHTS in schema.names:
        left_out.append(MASKED_WEIGHTS)
    first_part, _ = scanned[0]
    return SourceColumns(
        path=first_part.path,
        rows=rows,
        schema=schema,
        left_out=left_out,
        is_padded=any(facts.pad_token_range for _, facts in scanned),
        facts=dict(columns),
        shifts={name: Shift(*counts) for name, counts in shifts.items()},
        locate=partial(_locate_row, scanned),
    )


def _locate_row(scanned: ScannedParts, row: int) -> tuple[str, str]:
    first_rows = offsets_from(np.array([facts.rows for _, facts in scanned]))
    index = int(np.searchsorted(first_rows, row, "right")) - 1
    part, _ = scanned[index]
    return part.path, f"row {part.first_row + row - first_rows[index]}"


def _common_schema(scanned: ScannedParts) -> pa.Schema:
    """A column that a shard lacks is null there."""
    first_part, first_facts = scanned[0]
    merged = first_facts.schema
    seen = {first_facts.encoded_schema}
    for part, facts in scanned:
        if facts.encoded_schema in seen:
            continue
        seen.add(facts.encoded_schema)
        try:
            merged = merge_schemas(merged, facts.schema)
        except ValueError as error:
            cause = f"its columns disagree with those from {first_part.path} on: {error}"
            raise MlpackError(cause, "Give each column one type.", part.path) from None
    past_int64 = [path for _, facts in scanned for path in facts.past_int64]
    return pa.schema(with_unsigned(pa.struct(merged), past_int64))


def _inherited_faults(all_facts: list[PartFacts]) -> tuple[PackFault, ...]:
    first_tokens = {token for facts in all_facts for token in facts.first_token_range}
    last_tokens = {token for facts in all_facts for token in facts.last_token_range}
    firsts = {position for facts in all_facts for position in facts.first_position_range}
    faults = []
    if not has_steady_markers(first_tokens, last_tokens):
        faults.append(PackFault.MARKERS)
    if len(firsts) > 1 or not firsts <= set(range(MAX_FIRST_POSITION + 1)):
        faults.append(PackFault.POSITIONS)
    return tuple(faults)


def _value_ranges(all_facts: list[PartFacts]) -> dict[str, tuple[int, int]]:
    bounds: dict[str, list[int]] = {}
    for facts in all_facts:
        for name, own in facts.value_ranges.items():
            bounds.setdefault(name, []).extend(own)
    return {name: (min(found), max(found)) for name, found in bounds.items() if found}


def _stored_schema(schema: pa.Schema, layout: Layout) -> pa.Schema:
    types = {}
    for name in layout.columns:
        kind = schema.field(name).type
        types[name] = kind if name in layout.per_sequence else _with_value_type(kind)
    return pa.schema(types)


def _spill_schema(schema: pa.Schema, layout: Layout, all_facts: list[PartFacts]) -> pa.Schema:
    if any(facts.rows_trimmed < facts.rows for facts in all_facts):  # not all values were seen
        return schema
    names = {*layout.per_token, *([MASKED_IDS] if layout.masked_lm else [])}
    return narrowed_schema(schema, most_bits(facts.bits_needed for facts in all_facts), names)


def _value_type(list_type: pa.DataType) -> str:
    """NumPy's name for the type of a list's values."""
    return ragged.numpy_type(_with_value_type(list_type).value_type).name


def _with_value_type(list_type: pa.DataType) -> pa.DataType:
    """Lists that were all empty have no value type yet."""
    return pa.large_list(pa.int32()) if pa.types.is_null(list_type.value_type) else list_type
