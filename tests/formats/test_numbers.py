from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from mlpack.formats.text_files.numbers import (
    COMMA_SEPARATED,
    IDS,
    OTHERWISE_SEPARATED,
    parse_whole_numbers,
)


def reading_of(cell, notation):
    parsed = parse_whole_numbers(pa.array(["name", cell, "7"]), notation)
    assert (parsed.is_whole[0], parsed.values[2]) == (False, 7)
    if parsed.is_ambiguous[1]:
        return "ambiguous"
    if parsed.is_rounded[1]:
        return "rounded"
    return parsed.values[1] if parsed.is_whole[1] else "no number"


@pytest.mark.parametrize(
    ("cell", "between_commas", "between_others", "as_id"),
    [
        ("0012", 12, 12, 12),
        ("+12.00", 12, 12, 12),
        ("-3", -3, -3, -3),
        ("0.0", 0, 0, 0),
        ("12,0", 12, 12, "no number"),
        ("1,200", 1200, "ambiguous", 1200),
        ("1,200.00", 1200, 1200, 1200),
        ("1.200", "ambiguous", "ambiguous", "ambiguous"),
        ("1.200.000", 1_200_000, 1_200_000, "ambiguous"),
        ("1\u202f200", 1200, 1200, 1200),
        ("1_200", 1200, 1200, "no number"),
        ("1.200000e+03", 1200, 1200, "no number"),
        ("1.2E+05", "rounded", "rounded", "no number"),
        ("9007199254740993.0", 2**53 + 1, 2**53 + 1, 2**53 + 1),
        ("12.5", "no number", "no number", "no number"),
        ("12,34,567", "no number", "no number", "no number"),
        ("9" * 19, "no number", "no number", "no number"),
        ("", "no number", "no number", "no number"),
    ],
)
def test_spellings(cell, between_commas, between_others, as_id):
    assert reading_of(cell, COMMA_SEPARATED) == between_commas
    assert reading_of(cell, OTHERWISE_SEPARATED) == between_others
    assert reading_of(cell, IDS) == as_id


@pytest.mark.slow
@given(st.lists(st.from_regex(r"[-+]?[0-9]{4,9}(\.[01]{0,4})?(e[-+]?[0-9])?", fullmatch=True)))
def test_values_are_those_of_exact_decimal_arithmetic(cells):
    parsed = parse_whole_numbers(pa.array(cells, pa.string()), COMMA_SEPARATED)
    for cell, value, is_whole in zip(cells, parsed.values, parsed.is_whole, strict=True):
        assert is_whole == (Decimal(cell) % 1 == 0)
        assert not is_whole or int(value) == Decimal(cell)
