"""Which tokens of a padded batch must be computed, and where each goes in one flat row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from

# Of a row. With a shared start, attention is dearer, which a few saved tokens do not pay for.
_LEAST_SHARED = 1 / 16


class Flattening(NamedTuple):
    places: Array  # for each token of the flat row, its place in the flattened batch
    back: Array  # (row, column): the place in the flat row. Padding gets its first token
    query_offsets: Array  # of each sequence's own tokens in the flat row
    key_offsets: Array  # of each sequence's whole path into `key_places`
    key_places: Array | None  # None if nothing is shared, so that keys and queries are the same


def without_padding(is_real: Array) -> Flattening:
    places = np.flatnonzero(is_real)
    back = np.zeros(is_real.shape, np.int64)
    back[is_real] = np.arange(len(places))
    lengths = is_real.sum(1)
    offsets = offsets_from(lengths[lengths > 0])
    return Flattening(places, back, offsets, offsets, None)


def with_shared_starts(is_real: Array, inputs: list[Array]) -> Flattening:
    """Rows that start alike in all their per-token `inputs` compute that start once."""
    rows, width = is_real.shape
    lengths = is_real.sum(1)
    is_token = np.arange(width) < lengths[:, None]  # with the rows moved to the left
    origins = np.zeros((rows, width), np.int64)
    origins[is_token] = np.flatnonzero(is_real)
    tokens = np.stack([np.ravel(each)[origins] for each in inputs], axis=-1)  # (row, column, input)
    tokens[~is_token] = -1

    # In sorted order, no earlier row shares more with a row than the one just before it.
    row_bytes = np.dtype((np.void, tokens[0].nbytes))
    order = np.argsort(tokens.reshape(rows, -1).view(row_bytes)[:, 0], kind="stable")
    tokens, is_token, origins, lengths = (
        each[order] for each in (tokens, is_token, origins, lengths)
    )
    is_alike = (tokens[1:] == tokens[:-1]).all(-1) & is_token[1:]
    shared = np.append(0, np.logical_and.accumulate(is_alike, axis=1).sum(1))
    shared[shared < _LEAST_SHARED * lengths] = 0
    if not shared.any():
        return without_padding(is_real)

    is_new = is_token & (np.arange(width) >= shared[:, None])
    paths = np.zeros((rows, width), np.int64)
    paths[is_new] = np.arange(np.count_nonzero(is_new))
    paths = np.maximum.accumulate(paths, axis=0)  # a shared token is the last new one above it
    back = np.zeros(rows * width, np.int64)
    back[origins[is_token]] = paths[is_token]
    has_new = shared < lengths
    return Flattening(
        places=origins[is_new],
        back=back.reshape(rows, width),
        query_offsets=offsets_from((lengths - shared)[has_new]),
        key_offsets=offsets_from(lengths[has_new]),
        key_places=paths[is_token & has_new[:, None]],
    )
