"""Is the list of files shuffled as a whole? Reading each file from its head is no fault."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlpack.checks.rules.outcome import Outcomes, broken, passed, warned
from mlpack.checks.rules.registry import MIN_DIVISOR, check
from mlpack.evidence.runs.chance import log_chance_of_lean
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.file_order import Lean, Timing, leans_of, timing_of
from mlpack.evidence.runs.passes import Pass

_TESTS = 6  # either end of the list, and time, each for all runs together and for single ones
_UNSHUFFLED = 0.95  # a correlation that no buffer of shards has touched
_SMALL_BUFFER = (
    "the list of files is not shuffled, or only through a small buffer, "
    "as by WebDataset's shardshuffle=100"
)


class _Effect(NamedTuple):
    description: str
    log_chance: float
    path: str | None  # None for all runs together


@check("shuffled_files")
def shuffled_files(
    experiment: Experiment, *, chance: float, doubt_chance: float, share: float
) -> Outcomes:
    first_epochs = experiment.first_epochs
    leans = _leans_by_end(experiment)
    timings = [(one, timing) for one in first_epochs if (timing := timing_of(one)) is not None]
    if not leans and not timings:
        return  # nothing shows the files, and order.predictable says so

    effects = [effect for end in leans for effect in _lean_effects(leans[end], end, share)]
    effects += _timing_effects(timings, share)
    for level, outcome in ((chance, broken), (doubt_chance, warned)):
        for effect in effects:
            tests = _TESTS if effect.path is None else _TESTS * len(first_epochs)
            if tests * math.exp(effect.log_chance) < level:
                doubt = "" if outcome is broken else ". It may be luck: more runs would settle it"
                yield outcome(effect.description + doubt, effect.path)
                return
    yield passed(
        "a file's place in the list predicts neither whether nor when it is read; "
        f"{_could_miss(leans.get('head', []), timings, doubt_chance, share)}"
    )


def _leans_by_end(experiment: Experiment) -> dict[str, list[tuple[Pass, Lean]]]:
    size_is_known = experiment.population.size is not None
    by_end = defaultdict(list)
    for one in experiment.first_epochs:
        # In data that is stored in order of length, a cut-off drops one end of the list.
        if experiment.runs[one.run].cut_off is None:
            for end, lean in leans_of(one, experiment.file_list, size_is_known).items():
                by_end[end].append((one, lean))
    return by_end


def _lean_effects(leans: list[tuple[Pass, Lean]], end: str, min_shift: float) -> Iterator[_Effect]:
    groups: list[tuple[str | None, Lean]] = [(one.path, lean) for one, lean in leans]
    if len(leans) > 1:
        files = [lean.files for _, lean in leans]
        mean = float(np.average([lean.mean for _, lean in leans], weights=files))
        groups.insert(0, (None, Lean(mean, max(lean.farthest for _, lean in leans), sum(files))))
    for path, lean in groups:
        if lean.mean < 0.5 - min_shift or lean.farthest < 1 - min_shift:
            description = f"the files that were read lie toward the {end} of the list"
            yield _Effect(f"{description}: {_SMALL_BUFFER}", log_chance_of_lean(*lean), path)


def _timing_effects(timings: list[tuple[Pass, Timing]], min_share: float) -> Iterator[_Effect]:
    from scipy.special import log_ndtr

    groups: list[tuple[str | None, Timing]] = [(one.path, timing) for one, timing in timings]
    if len(timings) > 1:
        groups.insert(0, (None, _mean_timing(timings)))
    for path, timing in groups:
        if abs(timing.correlation) <= min_share + timing.by_size:
            continue
        cause = f"{_SMALL_BUFFER}, or parts of it are interleaved at uneven rates"
        if abs(timing.correlation) > _UNSHUFFLED:
            cause = "the list of files is not shuffled"
        description = (
            "a file's place in the list predicts when it is read, "
            f"with a correlation of {min(abs(timing.correlation), 1):.2f}: {cause}"
        )
        deviations = abs(timing.correlation) / math.sqrt(timing.variance)
        yield _Effect(description, math.log(2) + float(log_ndtr(-deviations)), path)


def _mean_timing(timings: list[tuple[Pass, Timing]]) -> Timing:
    correlation = sum(timing.correlation for _, timing in timings) / len(timings)
    variance = sum(timing.variance for _, timing in timings) / len(timings) ** 2
    return Timing(correlation, variance, max(timing.by_size for _, timing in timings))


def _could_miss(
    leans: list[tuple[Pass, Lean]], timings: list[tuple[Pass, Timing]], level: float, floor: float
) -> str:
    """Roughly, for a bias that all runs have."""
    surprise = math.log(_TESTS / max(level, MIN_DIVISOR))
    unseen = []
    if timings:
        timing = _mean_timing(timings)
        limit = max(math.sqrt(2 * surprise * timing.variance), floor + timing.by_size)
        unseen.append(f"a correlation with time under {min(limit, 1):.2f}")
    if leans:
        left_out = 1 - math.exp(-surprise / sum(lean.files for _, lean in leans))
        unseen.append(f"runs that leave out under {max(left_out, floor):.0%} of the files")
    return f"it could miss {', or '.join(unseen)}"
