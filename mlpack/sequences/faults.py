"""Find the packs in a batch that do not agree with themselves."""

from __future__ import annotations

from enum import Enum
from pathlib import Path

import numpy as np

from mlpack.common.arrays import Array, place_in_row, row_sums
from mlpack.common.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.bert import find_markers
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    MAX_FIRST_POSITION,
    MISPLACED,
    PIECE_OFFSETS,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    Layout,
    Role,
)
from mlpack.sequences.columns.packed_layout import has_pieces
from mlpack.sequences.packs import split_packs, split_rows, usable_lengths
from mlpack.sequences.ragged import Batch, Column


class PackFault(Enum):
    EMPTY = "a pack or a sequence is empty"
    LENGTHS_DISAGREE = "the lengths disagree with the tokens"
    MASKED_OUTSIDE = "a masked position lies outside its own sequence"
    COUNTS_DISAGREE = "a column has the wrong number of values"
    MISPLACED = "the mask, the slots or the [CLS] places do not follow the format"
    MARKERS = "[CLS] or [SEP] is not where the lengths say"
    POSITIONS = "the position ids do not restart with each sequence"


BOUNDARY_FAULTS = (PackFault.MARKERS, PackFault.POSITIONS)

Faults = dict[PackFault, Array]  # for each, whether each pack has it


def sound_sequences(packs: Batch, layout: Layout, file: Path, first_row: int) -> Batch:
    """Like `split_packs`, for those who will use the sequences: a damaged pack is an error."""
    sequences = split_packs(packs, layout)
    for fault, found in structural_faults(packs, layout, sequences).items():
        if found.any():
            remedy = "Run `mlpack audit` on it to see all the damage."
            raise MlpackError(fault.value, remedy, file, f"row {first_row + np.argmax(found)}")
    return sequences


def structural_faults(packs: Batch, layout: Layout, sequences: Batch) -> Faults:
    """The faults that would spoil unpacking. `sequences` are the packs, split."""
    lengths, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
    faults = {PackFault.EMPTY: (np.diff(offsets) == 0) | _any_in_row(lengths == 0, offsets)}
    if layout.has_tokens:
        wrong_sum = row_sums(lengths, offsets) != ragged.sizes(packs.column(layout.tokens))
        faults[PackFault.LENGTHS_DISAGREE] = wrong_sum | _any_in_row(lengths < 0, offsets)
    if layout.masked_lm:
        positions, slot_offsets = ragged.split_numbers(sequences.column(MASKED_POSITIONS))
        outside = (positions < 0) | (positions >= np.repeat(lengths, np.diff(slot_offsets)))
        faults[PackFault.MASKED_OUTSIDE] = _any_in_row(outside, slot_offsets[offsets])

    wrong_count = np.zeros(packs.num_rows, bool)
    for name, expected in _expected_sizes(packs, layout).items():
        wrong_count |= ragged.sizes(packs.column(name)) != expected
    faults[PackFault.COUNTS_DISAGREE] = wrong_count
    if MISPLACED in packs.schema.names:
        faults[PackFault.MISPLACED] = ragged.to_numpy(packs.column(MISPLACED)).astype(bool)
    return faults


def boundary_faults(packs: Batch, layout: Layout, sequences: Batch) -> Faults:
    """The faults in which [CLS], [SEP] or the position ids contradict the lengths."""
    faults = {}
    if layout.is_bert:
        faults[PackFault.MARKERS] = _misplaced_markers(packs, layout, sequences)
    positions = Role.POSITIONS.find(packs.schema.names)
    if positions in layout.per_sequence:
        return faults
    if positions and ragged.is_integer_list(packs.column(positions).type):
        faults[PackFault.POSITIONS] = _positions_run_on(packs, packs.column(positions))
    return faults


def _expected_sizes(packs: Batch, layout: Layout) -> dict[str, Array]:
    sequence_counts = ragged.sizes(packs.column(SEQ_LENGTHS))
    expected = dict.fromkeys(layout.per_sequence, sequence_counts)
    if SAMPLE_IDS in packs.schema.names:
        expected[SAMPLE_IDS] = sequence_counts
    if has_pieces(packs.schema.names, layout):
        expected[PIECE_OFFSETS] = sequence_counts
    if layout.has_tokens:
        expected |= dict.fromkeys(layout.per_token, ragged.sizes(packs.column(layout.tokens)))
    if layout.masked_lm:
        masked_counts = row_sums(*ragged.split_numbers(packs.column(MASKED_LENGTHS)))
        expected[MASKED_LENGTHS] = sequence_counts
        expected[MASKED_POSITIONS] = masked_counts
        expected[MASKED_IDS] = masked_counts
    return expected


def _misplaced_markers(packs: Batch, layout: Layout, sequences: Batch) -> Array:
    lengths, offsets = usable_lengths(packs)
    markers = find_markers(*ragged.split_numbers(packs.column(layout.tokens)))
    tokens, token_offsets = ragged.split_numbers(sequences.column(layout.tokens))
    wrong = np.diff(token_offsets) < np.maximum(lengths, 1)  # cut short, or empty
    whole = np.flatnonzero(~wrong)
    if markers.cls is not None:
        wrong[whole] |= tokens[token_offsets[whole]] != markers.cls
    if markers.sep is not None:
        wrong[whole] |= tokens[token_offsets[whole + 1] - 1] != markers.sep
    return _any_in_row(wrong, offsets)


def _positions_run_on(packs: Batch, column: Column) -> Array:
    lengths, offsets = usable_lengths(packs)
    positions, token_offsets = ragged.split_numbers(split_rows(column, lengths, offsets))
    pack_offsets = token_offsets[offsets]
    # For each token, the position that its sequence must have started from.
    first = positions - place_in_row(np.diff(token_offsets))
    # A pack's first token shows where this data counts from. The 0 is for an empty last pack.
    first_of_pack = np.append(first, 0)[pack_offsets[:-1]]
    wrong = first != np.repeat(first_of_pack, np.diff(pack_offsets))
    wrong |= (first < 0) | (first > MAX_FIRST_POSITION)
    return _any_in_row(wrong, pack_offsets)


def _any_in_row(flags: Array, offsets: Array) -> Array:
    if not flags.any():  # as in all sound data
        return np.zeros(len(offsets) - 1, bool)
    return row_sums(flags, offsets) > 0
