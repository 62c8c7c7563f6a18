"""The order in Megatron's index cache, as a planned trace.

Megatron shuffles the documents of all epochs (`document_index`), joins them, cuts them into samples
of one length (`sample_index`), and shuffles those (`shuffle_index`). The cache has no batch size,
so each of Megatron's samples is a step of its own. It is also a pack, of pieces of documents.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from mlpack.common.arrays import Array, offsets_from, place_in_row, ranges, run_offsets
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers import npy
from mlpack.order.traces.megatron_cache import REBUILD, IndexCache, find_cache
from mlpack.order.traces.trace import Trace
from mlpack.storage import is_file


def read_index_cache(path: Path, limit: int | None = None) -> Trace:
    """`limit` is how many samples the run takes from it."""
    cache = find_cache(path)
    documents = _load(cache.file("document_index.npy"), row_shape=())
    bounds = _load_bounds(cache.file("sample_index.npy"), len(documents))
    served = _load_served(cache, samples=len(bounds) - 1)[:limit]

    first_place, first_offset = bounds[served].T
    end_place, end_offset = bounds[served + 1].T
    # A sample that ends at offset 0 takes only its last label from that document.
    pieces = end_place - first_place + (end_offset > 0)
    places = ranges(first_place, pieces)
    offset = np.zeros(len(places), bounds.dtype)
    offset[offsets_from(pieces)[:-1]] = first_offset
    if offset.all():
        cause = "no document starts in the samples that it serves"
        raise MlpackError(cause, "Give the cache of a longer run.", path)

    epoch_of_place, epochs = _epochs_of(documents)
    return Trace(
        path=str(path),
        step=np.repeat(np.arange(len(served)), pieces),
        sample=documents[places],
        epoch=epoch_of_place[places],
        pack=np.repeat(served, pieces),
        offset=offset,
        planned=True,
        index_epochs=epochs,
        index_documents=int(np.count_nonzero(epoch_of_place == 0)),
    )


def _epochs_of(documents: Array) -> tuple[Array, int]:
    """A document's n-th copy counts as epoch n. Copies past the last epoch repeat in that one."""
    order = np.argsort(documents, kind="stable")
    copies = np.diff(run_offsets(documents[order]))
    epochs = int(np.median(copies))
    epoch_of_place = np.empty(len(documents), np.int32)
    epoch_of_place[order] = np.minimum(place_in_row(copies), epochs - 1)
    return epoch_of_place, epochs


def _load_bounds(file: Path, documents: int) -> Array:
    """Where each sample starts, and where the last ends: a place in the documents and an offset."""
    bounds = _load(file, row_shape=(2,))
    places, offsets = np.diff(bounds, axis=0).T
    moves_on = (places > 0) | ((places == 0) & (offsets > 0))
    is_sound = moves_on & (bounds[1:, 0] < documents)
    if not is_sound.all():
        cause = f"it is empty, goes back, or lies past the {documents:,} documents"
        raise MlpackError(cause, REBUILD, file, f"sample {np.argmin(is_sound)}")
    return bounds


def _load_served(cache: IndexCache, samples: int) -> Array:
    """The cache holds whole epochs, but the run takes only the samples that it asked for."""
    file = cache.file("shuffle_index.npy")
    shuffled = _load(file, row_shape=())
    if shuffled.max() >= samples:
        cause = f"it names sample {shuffled.max():,}, but there are {samples:,}"
        raise MlpackError(cause, REBUILD, file, f"item {np.argmax(shuffled)}")
    wanted = cache.description().get("num_samples")
    if wanted is not None and (not isinstance(wanted, int) or wanted < 1):
        raise MlpackError(f"num_samples is {brief(wanted)}", REBUILD, cache.description_file)
    return shuffled[:wanted]


def _load(file: Path, row_shape: tuple[int, ...]) -> Array:
    if not is_file(file):
        raise MlpackError("this part of Megatron's cache is missing", REBUILD, file)
    try:
        values = npy.load(file)
    except (ValueError, EOFError) as error:
        detail = error.cause if isinstance(error, MlpackError) else brief(error)
        cause = f"this is not a whole .npy file of numbers ({detail})"
        raise MlpackError(cause, REBUILD, file) from None
    has_shape = values.size > 0 and values.ndim > 0 and values.shape[1:] == row_shape
    if values.dtype.kind not in "iu" or not has_shape:
        cause = f"an array of {brief(values.dtype)} with the shape {values.shape} is no such index"
        raise MlpackError(cause, REBUILD, file)
    signed = np.asarray(values, np.int32 if values.dtype == np.int32 else np.int64)
    if signed.min() < 0:
        raise MlpackError(f"it holds {signed.min()}, which is no place", REBUILD, file)
    return signed
