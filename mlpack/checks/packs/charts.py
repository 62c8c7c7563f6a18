"""The numbers behind the pictures of packed data, of a fixed size whatever the data's."""

from __future__ import annotations

import numpy as np

from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.packs.stored_order import SampledLengths
from mlpack.common.arrays import Array
from mlpack.common.results import Chart, efficiency

_MAX_BARS = 64
_MAX_DOTS = 2000


def charts_of_packed(inspection: Inspection) -> list[Chart]:
    recount = inspection.recount
    if recount is None or not recount.sequences:
        return []
    width = inspection.limits.max_length.value or recount.longest_pack
    return [
        _bars(
            recount.length_counts,
            title="Sequence lengths",
            caption="As the packs state them.",
            x_label="tokens",
            y_label="sequences",
        ),
        Chart(
            kind="shares",
            title="Padding before and after",
            caption=f"The share of {width:,}-token rows that is real.",
            x=["padded", "packed"],
            y=[
                efficiency(recount.tokens, recount.sequences, width),
                efficiency(recount.tokens, recount.packs, width),
            ],
        ),
        Chart(
            kind="packs",
            title="The first packs, to scale",
            caption="Each block is a sequence, and grey is padding.",
            x_label="tokens",
            y=list(recount.first_packs),
            level=width,
        ),
        _bars(
            recount.size_counts,
            title="Sequences per pack",
            caption="Their mean is the ratio.",
            x_label="sequences",
            y_label="packs",
        ),
        _length_against_position(recount.order),
    ]


def _bars(counts: Array, *, title: str, caption: str, x_label: str, y_label: str) -> Chart:
    """`counts` are by value, from 0. Bars start at 1, and `x` holds the first value of each."""
    highest = len(counts) - 1
    values_per_bar = max(1, -(-highest // _MAX_BARS))
    starts = np.arange(min(1, highest), highest + 1, values_per_bar)
    return Chart(
        kind="bars",
        title=title,
        caption=caption,
        x_label=x_label,
        y_label=y_label,
        x=starts.tolist(),
        y=np.add.reduceat(counts, starts).tolist(),
    )


def _length_against_position(order: SampledLengths) -> Chart:
    chosen = np.random.default_rng(0).permutation(len(order.lengths))[:_MAX_DOTS]
    return Chart(
        kind="scatter",
        title="Length against position",
        caption="Shuffled data shows no slope and no blocks.",
        x_label="pack",
        y_label="tokens",
        x=order.pack_of_sequence[chosen].tolist(),
        y=order.lengths[chosen].tolist(),
    )
