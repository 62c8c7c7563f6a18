"""How large the blocks are that stay together: in two passes, in a run's ids, or in its files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mlpack.checks.randomness import honest
from mlpack.checks.randomness.agreement import STRETCH, Pair
from mlpack.checks.randomness.passes import WHOLE, Pass
from mlpack.checks.randomness.units import Unit, Units
from mlpack.checks.randomness.verdict import GIVE_FILES, Effect
from mlpack.common.arrays import Array

_BY_LUCK = 2  # so many of the largest honest blocks may come together
_COPY = 0.75  # runs that agree more keep all together, which says nothing of blocks
_MIN_PACKS = 400  # in a pair; with fewer, single packs look like blocks
_MAX_HULL = 0.45  # of the ids; in a run that touches more, neighbouring files join by luck
_MAX_OPEN_SHARE = 0.4  # of the files; with more open, a loader may shuffle blocks inside them


def block_effects(
    runs: Sequence[Pass], pairs: Sequence[Pair], units: Units, size: int | None, block: float
) -> Iterator[Effect]:
    """Blocks are large or small by design and not by chance, so these limits are fixed."""
    yield from _kept_together(pairs, block)
    if size is not None:
        yield from _named_files(runs, units, size, block)
        if not all(pair.overlap > _COPY for pair in pairs):
            yield from _stretches_of_ids(runs, block)


def too_few_files(one: Pass, units: Units, size: int) -> bool:
    """Whether the run stopped in a handful of files, and nothing shows that those are small."""
    files = one.reading.files
    if files is None or one.seen >= WHOLE * size or units.files * honest.LARGEST_BLOCK >= 1:
        return False
    is_confined = one.reading.stretches is not None
    is_a_part = len(files.names) <= honest.MOST_FILES_OPEN * units.files or is_confined
    is_handful = units.files_are_counted or len(files.names) < honest.OPEN_FILES
    is_shown_small = files.finished.mean() >= 1 / 2 and (
        files.shares.max() * one.seen < honest.LARGEST_BLOCK * size
    )
    return is_a_part and is_handful and not is_shown_small


def _kept_together(pairs: Sequence[Pair], block: float) -> Iterator[Effect]:
    whole = [
        (pair.agreement.together, pair)
        for pair in pairs
        if pair.agreement is not None
        and pair.coverage >= WHOLE
        and pair.agreement.wave < _COPY
        and pair.shared >= _MIN_PACKS * pair.first.pack_size
        and min(pair.first.step_count, pair.second.step_count) * STRETCH >= 2
    ]
    if whole:
        share, pair = sorted(whole, key=lambda each: each[0])[(len(whole) - 1) // 2]
        seen = f"a tenth of {pair.first.name} and one of {pair.second.name} share {{}} of the data"
        yield Effect(seen, share, lambda _: _BY_LUCK * block, path=pair.second.path)


def _named_files(runs: Sequence[Pass], units: Units, size: int, block: float) -> Iterator[Effect]:
    shares = []
    for one in runs:
        files = one.reading.files
        if units.unit is not Unit.FILES or files is None:
            return
        if files.open_at_once > max(1, _MAX_OPEN_SHARE * units.files):
            return
        shares.append(_typical(files.shares, files.shares, 1 / 2) * one.seen / size)
    if shares:
        seen = "each run reads at least {} of the data from one file, in one go"
        yield Effect(seen, min(shares), lambda _: block, path=runs[0].path)


def _stretches_of_ids(runs: Sequence[Pass], block: float) -> Iterator[Effect]:
    widths = []
    for one in runs:
        stretches = one.reading.stretches
        if stretches is None or stretches.widths.sum() > _MAX_HULL:
            return
        widths.append(_typical(stretches.widths, stretches.shares, 1 - WHOLE))
    if len(widths) > 1:
        seen = "every run draws only from unbroken ranges of {} of the ids or more"
        # Three runs do not all start in neighbouring files by luck.
        limit = block if len(widths) > 2 and max(widths) < _MAX_HULL / 2 else _BY_LUCK * block
        yield Effect(seen, min(widths), lambda _: limit, missing=GIVE_FILES, path=runs[0].path)


def _typical(sizes: Array, shares: Array, quantile: float) -> float:
    """The size of the block that this quantile of the samples is in."""
    order = np.argsort(sizes)
    return float(sizes[order[np.searchsorted(np.cumsum(shares[order]), quantile)]])
