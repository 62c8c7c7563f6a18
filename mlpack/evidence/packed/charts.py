"""The numbers behind the report's pictures, of a fixed size whatever the data's."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.packed.inspection import Inspection
from mlpack.results import Chart

_BARS = 64
_DOTS = 2000


def charts_of_packed(inspection: Inspection) -> list[Chart]:
    if not inspection.data or not inspection.sequences:
        return []
    width = inspection.limits[0].value or inspection.longest_pack
    numbers, sizes, lengths = inspection.order.sample()
    chosen = np.random.default_rng(0).permutation(len(lengths))[:_DOTS]
    places = np.repeat(numbers, sizes)[chosen]
    real = [
        inspection.tokens / max(rows * width, 1)
        for rows in (inspection.sequences, inspection.packs)
    ]
    return [
        _bars(
            inspection.length_counts,
            "Sequence lengths",
            "As the packs state them.",
            "tokens",
            "sequences",
        ),
        Chart(
            "shares",
            "Padding before and after",
            f"The share of {width:,}-token rows that is real.",
            x=["padded", "packed"],
            y=real,
        ),
        Chart(
            "packs",
            "The first packs, to scale",
            "Each block is a sequence, and grey is padding.",
            "tokens",
            y=inspection.drawn,
            level=width,
        ),
        _bars(
            inspection.size_counts,
            "Sequences per pack",
            "Their mean is the ratio.",
            "sequences",
            "packs",
        ),
        Chart(
            "scatter",
            "Length against position",
            "Shuffled data shows no slope and no blocks.",
            "pack",
            "tokens",
            places.tolist(),
            lengths[chosen].tolist(),
        ),
    ]


def _bars(counts: Array, title: str, caption: str, x_label: str, y_label: str) -> Chart:
    """`x` holds the first value of each bar."""
    starts = np.arange(min(1, len(counts) - 1), len(counts), max(1, -(-(len(counts) - 1) // _BARS)))
    return Chart(
        "bars",
        title,
        caption,
        x_label,
        y_label,
        starts.tolist(),
        np.add.reduceat(counts, starts).tolist(),
    )
