"""Whole numbers as people and spreadsheets write them: 1200, "1,200", 1200.0 or 1.200e3."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Column

_MAX_DIGITS = 18  # any number of this many fits in 64 bits
_SPACES = " \u00a0\u202f"


@dataclass(frozen=True)
class Notation:
    """The spellings that count as numbers."""

    group_marks: str
    decimal_marks: str
    has_exponents: bool
    ambiguous: str  # a pattern for text whose mark may stand for thousands or for decimals


# In a table with commas between its cells, a comma in a number marks thousands.
COMMA_SEPARATED = Notation(
    group_marks=",.'_\u2019" + _SPACES,
    decimal_marks=".,",
    has_exponents=True,
    ambiguous=r"^\+?[0-9]{1,3}\.[0-9]{3}$",
)
OTHERWISE_SEPARATED = replace(COMMA_SEPARATED, ambiguous=r"^\+?[0-9]{1,3}[.,][0-9]{3}$")
# An id may also be a name, and 12e4 or 12_345 is more likely to be one.
IDS = Notation(
    group_marks="," + _SPACES,
    decimal_marks=".",
    has_exponents=False,
    ambiguous=r"^[0-9]{1,3}(\.[0-9]{3})+$",
)


class WholeNumbers(NamedTuple):
    """Each array has an item for each cell."""

    values: Array  # they mean something only where `is_whole`
    is_whole: Array
    is_ambiguous: Array
    is_rounded: Array  # such as 1.2E+05, which has lost its last digits


def parse_whole_numbers(text: Column, notation: Notation) -> WholeNumbers:
    """Read every cell that is a whole number, exactly. `text` holds no nulls."""
    import pyarrow.compute as pc

    parsed = WholeNumbers(
        values=np.zeros(len(text), np.int64),
        is_whole=np.zeros(len(text), bool),
        is_ambiguous=np.zeros(len(text), bool),
        is_rounded=np.zeros(len(text), bool),
    )
    # Most cells are names, digits, or digits and .0. Only the others need taking apart.
    is_plain = _matches(text, rf"^[0-9]{{1,{_MAX_DIGITS}}}(\.0)?$")
    digits = pc.replace_substring(_select(text, is_plain), ".0", "")
    parsed.values[is_plain] = _as_integers(digits)
    parsed.is_whole[is_plain] = True
    marks = notation.group_marks + notation.decimal_marks
    is_formatted = ~is_plain & _matches(text, f"^[-+]?[0-9][-+eE0-9{marks}]*$")
    if is_formatted.any():
        formatted = _parse_formatted(_select(text, is_formatted), notation)
        for for_all, for_formatted in zip(parsed, formatted, strict=True):
            for_all[is_formatted] = for_formatted
    return parsed


def _parse_formatted(text: Column, notation: Notation) -> WholeNumbers:
    import pyarrow.compute as pc

    fraction_pattern = f"(?:[{notation.decimal_marks}](?P<fraction>[0-9]*))?"
    exponent_pattern = r"(?:[eE]\+?(?P<exponent>-?[0-9]{1,2}))?"
    pattern = f"^(?P<sign>[-+]?)(?P<whole>[0-9]+){fraction_pattern}{exponent_pattern}$"
    parts = pc.extract_regex(_without_group_marks(text.cast(pa.string()), notation), pattern)
    sign, whole, fraction, exponent = (part.fill_null("") for part in parts.flatten())

    # The number is `significand * 10**shift`, with no zero at either end of the significand.
    digits = pc.utf8_ltrim(pc.binary_join_element_wise(whole, fraction, ""), "0")
    significand = pc.utf8_rtrim(digits, "0")
    last_digit_place = _as_integers(pc.utf8_lpad(exponent, 1, "0")) - _sizes(fraction)
    shift = last_digit_place + _sizes(digits) - _sizes(significand)
    shift[_sizes(significand) == 0] = 0

    is_whole = (_sizes(whole) > 0) & (shift >= 0) & (_sizes(significand) + shift <= _MAX_DIGITS)
    if not notation.has_exponents:
        is_whole &= _sizes(exponent) == 0
    values = np.zeros(len(text), np.int64)
    values[is_whole] = _as_integers(pc.utf8_lpad(_select(significand, is_whole), 1, "0"))
    values[is_whole] *= 10 ** shift[is_whole]
    values[_matches(sign, "-")] *= -1
    return WholeNumbers(
        values=values,
        is_whole=is_whole,
        is_ambiguous=_matches(text, notation.ambiguous),
        is_rounded=is_whole & (last_digit_place > 0),
    )


def _without_group_marks(text: Column, notation: Notation) -> Column:
    import pyarrow.compute as pc

    for mark in notation.group_marks:
        decimal_marks = notation.decimal_marks.replace(mark, "")
        grouped = rf"^\+?[0-9]{{1,3}}([{mark}][0-9]{{3}})+([{decimal_marks}]0*)?$"
        is_grouped = pc.match_substring_regex(text, grouped)
        if pc.any(is_grouped).as_py():
            text = pc.if_else(is_grouped, pc.replace_substring(text, mark, ""), text)
    return text


def _matches(text: Column, pattern: str) -> Array:
    import pyarrow.compute as pc

    return ragged.to_numpy(pc.match_substring_regex(text, pattern)).astype(bool)


def _sizes(text: Column) -> Array:
    import pyarrow.compute as pc

    return ragged.to_numpy(pc.binary_length(text))


def _select(text: Column, wanted: Array) -> Column:
    return text.filter(ragged.to_arrow(wanted))


def _as_integers(text: Column) -> Array:
    return ragged.to_numpy(text.cast(pa.int64()))
