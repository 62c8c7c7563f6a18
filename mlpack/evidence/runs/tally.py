"""Exact coverage of one run: which samples were repeated, missed, or never part of the data."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mlpack.arrays import Array, distinct, run_offsets, scramble
from mlpack.checks.rules.outcome import counted, few
from mlpack.evidence.runs.epochs import UNKNOWN, infer_epochs
from mlpack.evidence.runs.population import Population
from mlpack.traces.trace import Trace

_SHOWN, _EPOCHS_SHOWN = 5, 3
_MOSTLY = 0.9


@dataclass
class Tally:
    repeats: list[str] = field(default_factory=list)
    missing: list[tuple[str, float]] = field(default_factory=list)  # with how many steps' worth
    unknown: str | None = None
    ids_checked: bool = False  # whether a stranger would have been noticed
    padding_assumed: bool = (
        False  # repeats at the very end, with no size to show that the epoch was over
    )
    epochs: int = 1
    seen: int = 0  # distinct samples


def tally_run(
    trace: Trace, population: Population, first_id: int | None
) -> tuple[Tally, Trace, list[Array | slice]]:
    """Also returns the trace without strangers, and the rows of each epoch."""
    tally = Tally()
    strangers = population.strangers(trace.sample, first_id)
    if strangers is not None and strangers.any():
        rows = np.flatnonzero(strangers)
        tally.unknown = f"{counted(len(distinct(trace.sample[rows])), 'id')} not in the data set: {_where(trace, rows)}"
        trace = trace.take(~strangers)
    ids = distinct(trace.sample)
    tally.seen, size = len(ids), max(population.size or 0, len(ids))
    tally.ids_checked = strangers is not None or len(ids) == population.size
    if population.size is not None and len(ids) > population.size:
        tally.unknown = (
            f"it has {len(ids):,} distinct ids, but the data set has {population.size:,} samples"
        )
    if len(ids) == len(trace.sample) and (
        trace.epoch is None or not len(ids) or np.ptp(trace.epoch) == 0
    ):
        return tally, trace, [slice(None)] if len(ids) else []
    contiguous = int(ids[-1]) - int(ids[0]) == len(ids) - 1
    codes = trace.sample - ids[0] if contiguous else np.unique(trace.sample, return_inverse=True)[1]
    labels, blurred = (
        infer_epochs(codes, trace.step, size) if trace.epoch is None else (trace.epoch, set())
    )
    order = np.argsort(labels, kind="stable")
    epochs = [
        rows
        for rows in np.split(order, run_offsets(labels[order])[1:-1])
        if labels[rows[0]] != UNKNOWN
    ]
    tally.epochs = len(epochs)
    if population.size is None and trace.epoch is None and len(epochs) == 2:
        tally.padding_assumed = len(epochs[1]) < len(epochs[0]) / 10
    _Epochs(tally, trace, codes, ids, size, population, first_id).walk(epochs, labels, blurred)
    return tally, trace, list(epochs)


@dataclass
class _Epochs:
    tally: Tally
    trace: Trace
    codes: Array
    ids: Array
    size: int
    population: Population
    first_id: int | None

    def walk(self, epochs: list[Array], labels: Array, blurred: set[int]) -> None:
        """A `blurred` epoch may still have samples in the shuffle buffer when the run ends."""
        carried = np.zeros(
            0, np.int64
        )  # served by the last step of the epoch before: padding, or an early start
        for number, rows in enumerate(epochs):
            name, following = (
                f"epoch {labels[rows[0]]}",
                epochs[number + 1] if number + 1 < len(epochs) else None,
            )
            counts = np.bincount(self.codes[rows], minlength=len(self.ids))
            covered = counts > 0
            covered[carried] = True
            if following is not None and (moved := self._borrowed(covered, following)) is not None:
                covered[self.codes[following[moved]]] = True
                epochs[number + 1] = np.delete(following, moved)
            complete = np.count_nonzero(covered) >= self.size
            if counts.max() > 1 and not (complete and self._is_padded(rows, counts)):
                self.tally.repeats.append(f"{name}: {self._describe_repeats(rows, counts)}")
            elif counts.max() > 1 and self.population.size is None and len(epochs) == 1:
                self.tally.padding_assumed = True
            if (
                not complete
                and number not in blurred
                and (following is not None or labels[-1] == UNKNOWN)
            ):
                self._note_missing(name, rows, covered)
            if (
                len(self.tally.repeats) + len(self.tally.missing) >= 2 * _EPOCHS_SHOWN
                and not self._only_tails()
            ):
                return
            counts[carried] += 1
            last = self.codes[self._in_step(rows, -1)]
            carried = last[counts[last] > 1]

    def _only_tails(self) -> bool:
        """A rule may allow dropped tails, and then later epochs still matter."""
        return not self.tally.repeats and all(steps < 1 for _, steps in self.tally.missing)

    def _in_step(self, rows: Array, end: int) -> Array:
        return rows[self.trace.step[rows] == self.trace.step[rows[end]]]

    def _borrowed(self, covered: Array, following: Array) -> Array | None:
        """The rows of the next epoch's first step that finish this one, if it shares that step."""
        first = self.codes[self._in_step(following, 0)]
        values, places = np.unique(first, return_index=True)
        moved = places[~covered[values]]
        finishes = len(moved) and np.count_nonzero(covered) + len(moved) >= self.size
        return moved if finishes and len(moved) < len(first) else None

    def _is_padded(self, rows: Array, counts: Array) -> bool:
        """Whether all repeats only fill up the last batch, or else the first."""
        extra, steps = int((counts - 1).clip(0).sum()), run_offsets(self.trace.step[rows])
        first, last = rows[: steps[1]], rows[steps[-2] :]
        # Counted in packs where those are known; otherwise sizes that vary leave only a rough bound.
        inner = [
            rows[steps[index] : steps[index + 1]] for index in range(1, min(len(steps) - 2, 33))
        ]
        sizes = [self._units(step) for step in inner or [first]]
        exact, full = len(set(sizes)) == 1, max(sizes) * (1 if len(set(sizes)) == 1 else 1.25)
        for padded in (last, first):
            values, copies = np.unique(self.codes[padded], return_counts=True)
            removable = int(np.minimum(copies, counts[values] - 1).sum())
            if removable < extra or extra >= len(padded) or self._units(padded) > full:
                continue
            filled = self._units(padded) == full and self._units(last) == full
            if (
                filled
                or (padded is last and self._shared_evenly(last))
                or (not exact and padded is last)
            ):
                return True
        return False

    def _shared_evenly(self, rows: Array) -> bool:
        """As PyTorch's DistributedSampler pads: only until every rank has the same number."""
        if self.trace.rank is None:
            return True
        ranks = self.trace.rank[rows]
        return len({self._units(rows[ranks == rank]) for rank in distinct(ranks)}) == 1

    def _units(self, rows: Array) -> int:
        if self.trace.pack is None:
            return len(rows)
        # A pack that pads a batch can stand beside its own first copy.
        pairs, copies = np.unique(
            np.column_stack([self.trace.pack[rows], self.codes[rows]]), axis=0, return_counts=True
        )
        return int(np.maximum.reduceat(copies, run_offsets(pairs[:, 0])[:-1]).sum())

    def _describe_repeats(self, rows: Array, counts: Array) -> str:
        rows = rows[counts[self.codes[rows]] > 1]
        rows = rows[np.argsort(self.codes[rows], kind="stable")]
        is_repeat = self.codes[rows[1:]] == self.codes[rows[:-1]]
        before, again = rows[:-1][is_repeat], rows[1:][is_repeat]
        examples = (
            f"{self.trace.name_of(self.trace.sample[again[i]])} ({_at(self.trace, before[i])}, "
            f"again at {_at(self.trace, again[i])})"
            for i in np.argsort(again)[:_SHOWN]
        )
        samples = np.count_nonzero(counts > 1)
        return (
            f"{counted(int(samples), 'sample')} repeated: "
            f"{few(examples, len(again))}{_cause(self.trace, before, again)}"
        )

    def _note_missing(self, name: str, rows: Array, covered: Array) -> None:
        count = self.size - int(np.count_nonzero(covered))
        universe = self.population.ids(self.first_id)
        absent = (
            self.ids[~covered]
            if universe is None
            else universe[~np.isin(universe, self.ids[covered])]
        )
        step_size = float(np.diff(run_offsets(self.trace.step[rows])).max())
        named = f": {few(map(self.trace.name_of, absent[:_SHOWN]), count)}" if len(absent) else ""
        cause = (
            ". That is less than a step, as when a loader drops the last batch (drop_last)"
            if count < step_size
            else ""
        )
        span = f"steps {self.trace.step[rows[0]]} to {self.trace.step[rows[-1]]}"
        self.tally.missing.append(
            (
                f"{name} ({span}) ended with {counted(count, 'sample')} missing{named}{cause}",
                count / step_size,
            )
        )


def split_packs_in(trace: Trace, population: Population) -> str | None:
    """Say where the trace departs from the real packs. It must hold no strangers."""
    assert (
        population.pack_of is not None
        and population.pack_sizes is not None
        and population.length_of is not None
    )
    real = population.pack_of[trace.sample]
    seat = scramble(
        trace.step if trace.rank is None else scramble(trace.step) + trace.rank.astype(np.uint64)
    )
    order, groups = _grouped(seat + real.astype(np.uint64))
    members, sizes = np.diff(groups), population.pack_sizes[real[order[groups[:-1]]]]
    wrong = np.zeros(len(real), bool)
    wrong[order] = np.repeat(members % sizes != 0, members)
    if trace.pack is not None:
        wrong[order] |= _varies(trace.pack[order], groups) & np.repeat(members == sizes, members)
        order, groups = _grouped(seat + trace.pack.astype(np.uint64))
        wrong[order] |= _varies(real[order], groups)
    if wrong.any():
        return (
            f"{counted(int(wrong.sum()), 'sample')} came in packs that are not real, "
            f"whole ones: {_where(trace, np.flatnonzero(wrong))}"
        )
    if trace.length is not None and len(
        rows := np.flatnonzero(trace.length != population.length_of[trace.sample])
    ):
        return f"{counted(len(rows), 'sample')} traced with another length than in the packed data: {_where(trace, rows)}"
    return None


def _grouped(keys: Array) -> tuple[Array, Array]:
    order = np.argsort(keys)
    return order, run_offsets(keys[order])


def _varies(values: Array, groups: Array) -> Array:
    return values != np.repeat(values[groups[:-1]], np.diff(groups))


def _at(trace: Trace, row: int) -> str:
    return f"step {trace.step[row]}" + ("" if trace.rank is None else f" rank {trace.rank[row]}")


def _where(trace: Trace, rows: Array) -> str:
    return few(
        (f"{trace.name_of(trace.sample[row])} ({_at(trace, row)})" for row in rows[:_SHOWN]),
        len(rows),
    )


def _cause(trace: Trace, before: Array, again: Array) -> str:
    if len(again) < 2:
        return ""
    gaps = trace.step[again] - trace.step[before]
    usual = int(np.median(gaps))
    if (
        trace.rank is not None
        and (trace.rank[before] != trace.rank[again]).mean() > _MOSTLY
        and not usual
    ):
        ranks = sorted((trace.rank[before[0]], trace.rank[again[0]]))
        return (
            f". Ranks {ranks[0]} and {ranks[1]} read the same data: shard it by data-parallel rank"
        )
    if (gaps == usual).mean() > _MOSTLY:
        first, last = trace.step[before].min(), trace.step[before].max()
        return (
            f". Steps {first} to {last} were replayed, "
            "as after a restart that does not restore the loader or trim the trace"
        )
    return ""
