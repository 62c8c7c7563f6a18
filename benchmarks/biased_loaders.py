"""Simulated data loaders that break the rules on order."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from honest_loaders import streaming
from simulation import PLACES, Setup, buffered, shuffled, shuffled_inside_too, sorted_in_windows

WARM_UP_SHARE = 0.015  # of the run


# Loaders that are biased by length


def sorted_by_length(setup, rng, **_):
    return sorted_in_windows(rng.permutation(setup.size), setup.data.lengths, setup.size)


def middle_lengths_first(setup, rng, **_):
    lengths = setup.data.lengths
    return np.argsort(abs(lengths - np.median(lengths)) + rng.random(setup.size))


def noisy_curriculum(setup, rng, strength=0.3, **_):
    """`strength` is about the correlation of length with time."""
    ranks = np.argsort(np.argsort(setup.data.lengths + rng.random(setup.size)))
    scores = (ranks / setup.size - 0.5) * math.sqrt(12)  # with variance 1
    noise = rng.normal(size=setup.size)
    return np.argsort(strength * scores + math.sqrt(1 - strength**2) * noise)


def some_steps_bucketed(setup, rng, strength=1.0, **_):
    """`strength` is the share of the steps that are cut from sorted data."""
    order = rng.permutation(setup.size)
    bucketed = int(strength * setup.size) // setup.batch * setup.batch
    order[:bucketed] = sorted_in_windows(order[:bucketed], setup.data.lengths, setup.size)
    in_full_steps = setup.size // setup.batch * setup.batch
    steps = order[:in_full_steps].reshape(-1, setup.batch)
    return np.append(rng.permutation(steps), order[in_full_steps:])


def sorted_megabatches(setup, rng, **_):
    window = min(50 * setup.batch, setup.size // 8)
    return sorted_in_windows(rng.permutation(setup.size), setup.data.lengths, window)


def long_and_short_steps(setup, rng, **_):
    return sorted_in_windows(rng.permutation(setup.size), setup.data.lengths, 2 * setup.batch)


def one_recipe_per_file(setup, rng, **_):
    packs = setup.data.packs
    longest = np.maximum.reduceat(setup.data.lengths[packs.ids], packs.offsets[:-1])
    files = np.array_split(np.argsort(longest), packs.total // (2 * setup.batch))
    return packs.stored_in(files).in_order(np.concatenate(shuffled_inside_too(files, rng)))


def short_warm_up(setup, rng, **_):
    """The start of the run comes from the shortest third."""
    order = rng.permutation(setup.size)
    is_short = setup.data.lengths[order] < np.quantile(setup.data.lengths, 1 / 3)
    warm_up = np.flatnonzero(is_short)[: round(WARM_UP_SHARE * setup.size * min(setup.stop, 1))]
    return np.append(order[warm_up], np.delete(order, warm_up))


def short_ones_favoured(setup, rng, strength=2, **_):
    return _favouring(setup.data.lengths < np.median(setup.data.lengths), strength, rng)


def easy_first(setup, rng, **_):
    return np.argsort(setup.data.difficulty + rng.normal(size=setup.size))


def _favouring(is_favoured, weight, rng):
    return np.argsort(rng.exponential(size=len(is_favoured)) / np.where(is_favoured, weight, 1))


# Loaders that do not shuffle their files enough


def unshuffled_files(setup, rng, **_):
    return streaming(setup, rng, order=setup.data.files)


def files_shuffled_once(setup, rng, **_):
    return streaming(setup, rng, order=shuffled(setup.data.files, np.random.default_rng(3)))


def small_shard_buffer(setup, rng, **_):
    """The buffer holds a fifth of the list, as WebDataset's does with 500 shards."""
    numbers = buffered(np.arange(setup.files), setup.files // 5, rng)
    return streaming(setup, rng, order=[setup.data.files[number] for number in numbers])


def uneven_interleaving(setup, rng, **_):
    """Files from the first half of the list are drawn four times as often."""
    numbers = _favouring(np.arange(setup.files) < setup.files / 2, 4, rng)
    return streaming(setup, rng, order=[setup.data.files[number] for number in numbers])


# Loaders whose runs or epochs give one another away


def one_seed(setup, rng, **_):
    return setup.data.fixed_order


def two_runs_share_a_seed(setup, rng, run, **_):
    return setup.data.fixed_order if run < 2 else rng.permutation(setup.size)


def buffer_only(setup, rng, **_):
    return buffered(np.arange(setup.size), setup.size // 200, rng)


def jittered_copy(setup, rng, **_):
    """Each sample moves by about a tenth of the run."""
    jitter = rng.normal(0, 0.1 * min(setup.stop, 1) * setup.size, setup.size)
    return setup.data.fixed_order[np.argsort(np.arange(setup.size) + jitter)]


def partly_copied(setup, rng, strength=0.5, **_):
    """Two runs have `strength` of their samples in the same place."""
    order = setup.data.fixed_order.copy()
    moved = np.flatnonzero(rng.random(setup.size) >= math.sqrt(strength))
    order[moved] = order[rng.permutation(moved)]
    return order


def reversed_copy(setup, rng, run, **_):
    if run == 0:
        return setup.data.fixed_order
    if run == 1:
        return setup.data.fixed_order[::-1]
    return rng.permutation(setup.size)


def rotated_copy(setup, rng, **_):
    return np.roll(setup.data.fixed_order, rng.integers(setup.size))


def strided_copy(setup, rng, run, **_):
    strides = (1, 7, 11, 13, 17)
    stride = strides[run % len(strides)]
    return setup.data.fixed_order[np.argsort(np.arange(setup.size) % stride, kind="stable")]


def few_blocks(setup, rng, strength=0.1, **_):
    """`strength` is the share of the data in one block."""
    blocks = np.array_split(np.arange(setup.size), round(1 / strength))
    return np.concatenate(shuffled_inside_too(blocks, rng))


def same_pool(setup, rng, strength=0.8, **_):
    """Every run starts in one part of the data, so two runs share `strength` of their samples."""
    order = setup.data.fixed_order
    pool = min(setup.size, round(setup.stop * setup.size / strength))
    return np.append(rng.permutation(order[:pool]), rng.permutation(order[pool:]))


def pool_of_half(setup, rng, **_):
    return np.concatenate(list(map(rng.permutation, np.array_split(setup.data.fixed_order, 2))))


def weighted_sampler(setup, rng, strength=4, **_):
    """The easiest fifth is `strength` times as likely to be drawn."""
    difficulty = setup.data.difficulty
    return _favouring(difficulty < np.quantile(difficulty, 0.2), strength, rng)


def same_order_each_epoch(setup, rng, run, **_):
    return np.random.default_rng((run, 99)).permutation(setup.size)


def seed_plus_epoch(setup, rng, run, epoch):
    return np.random.default_rng(run + epoch + 99).permutation(setup.size)


# Where each bias exists, and what it takes to see it


def always(setup):
    return True


def whole_epoch(setup):
    return setup.stop >= 1


def stops_early(setup):
    return setup.stop < 0.5


def two_epochs(setup):
    return setup.stop > 1


def shows_files(setup):
    """Without this, a bias can look just like an honest loader with large or many files."""
    return "file" in setup.evidence


def shows_places(setup):
    return setup.ids == PLACES


def shows_storage(setup):
    return shows_files(setup) or shows_places(setup)


def reads_twenty_files(setup):
    return shows_places(setup) and setup.stop * setup.files >= 20


def has_long_warm_up(setup):
    return shows_storage(setup) and WARM_UP_SHARE * setup.size * min(setup.stop, 1) >= 100


def shows_lengths_left_out(setup):
    return shows_storage(setup) and (whole_epoch(setup) or "source" in setup.evidence)


def shows_difficulty(setup):
    return shows_files(setup) or (whole_epoch(setup) and "difficulty" in setup.evidence)


def shows_hundreds_of_files(setup):
    return shows_storage(setup) and setup.files >= 500


def shows_blocks(setup):
    return whole_epoch(setup) or shows_places(setup)


class Bias(NamedTuple):
    loader: Callable
    # A bias may not exist in every run: a reversed copy that stops early shares nothing.
    exists_in: Callable[[Setup], bool] = always
    has_evidence: Callable[[Setup], bool] = always


BIASED = {
    "sorted by length": Bias(sorted_by_length),
    "middle lengths first": Bias(middle_lengths_first),
    "noisy curriculum, correlation 0.3": Bias(noisy_curriculum, whole_epoch),
    "length buckets, steps shuffled": Bias(some_steps_bucketed),
    "sorted megabatches": Bias(sorted_megabatches),
    "long and short steps in turn": Bias(long_and_short_steps),
    "one recipe per file, files shuffled": Bias(one_recipe_per_file),
    "short warm-up": Bias(short_warm_up, always, has_long_warm_up),
    "short samples twice as likely": Bias(short_ones_favoured, always, shows_lengths_left_out),
    "easy samples first": Bias(easy_first, always, shows_difficulty),
    "files not shuffled": Bias(unshuffled_files),
    "files shuffled once": Bias(files_shuffled_once),
    "small shard buffer": Bias(small_shard_buffer, always, reads_twenty_files),
    "uneven interleaving": Bias(uneven_interleaving, whole_epoch, shows_hundreds_of_files),
    "one seed for all runs": Bias(one_seed),
    "two runs share a seed": Bias(two_runs_share_a_seed),
    "fixed order through a buffer": Bias(buffer_only),
    "copy with jitter of a tenth": Bias(jittered_copy),
    "half the run copied": Bias(partly_copied, whole_epoch),
    "reversed copy": Bias(reversed_copy, whole_epoch),
    "rotated copy": Bias(rotated_copy, whole_epoch),
    "strided copy": Bias(strided_copy, whole_epoch),
    "ten blocks, shuffled inside": Bias(few_blocks, always, shows_blocks),
    "same pool, fresh shuffle": Bias(same_pool, stops_early),
    "same pool of half the data": Bias(pool_of_half, always, shows_files),
    "weighted sampler": Bias(weighted_sampler, always, shows_files),
    "same order each epoch": Bias(same_order_each_epoch, two_epochs),
    "seed plus epoch": Bias(seed_plus_epoch, two_epochs),
}
