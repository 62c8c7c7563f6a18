"""The flat layout of a padded batch, against a plain set of prefixes."""

from itertools import pairwise

import numpy as np
from hypothesis import given, strategies as st

from mlpack.training.attention.flattening import with_shared_starts

WIDTH = 8
ROW = st.tuples(st.lists(st.sampled_from([0, 1, 256]), max_size=WIDTH), st.integers(0, WIDTH))


@given(st.lists(ROW, min_size=1, max_size=9).filter(lambda rows: any(row for row, _ in rows)))
def test_each_distinct_prefix_is_computed_once_and_sees_its_own_path(rows):
    tokens = np.zeros((len(rows), WIDTH), np.int64)
    is_real = np.zeros(tokens.shape, bool)
    prefixes = {}
    for number, (row, start) in enumerate(rows):
        for place, token in enumerate(row):
            at = number, min(start, WIDTH - len(row)) + place
            tokens[at], is_real[at], prefixes[at] = token, True, tuple(row[: place + 1])

    layout = with_shared_starts(is_real, [tokens])
    flat = tokens.ravel()[layout.places]
    keys = flat if layout.key_places is None else flat[layout.key_places]
    seen = []  # by each token of the flat row
    for queries, (start, stop) in zip(
        np.diff(layout.query_offsets), pairwise(layout.key_offsets), strict=True
    ):
        seen += [tuple(keys[start : end + 1]) for end in range(stop - queries, stop)]
    assert sorted(seen) == sorted(set(prefixes.values()))
    assert {at: seen[layout.back[at]] for at in prefixes} == prefixes
