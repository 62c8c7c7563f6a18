"""Is the list of files shuffled as a whole? Reading each file from its head is no fault."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlpack.checks.rules.outcome import Outcomes, broken, passed, warned
from mlpack.checks.rules.registry import MIN_DIVISOR, check
from mlpack.evidence.runs.chance import log_chance_of_head
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.file_order import Choice, Timing, choice_of, timing_of
from mlpack.evidence.runs.passes import Pass

_TESTS = 4  # whether and when, each for all runs together and for single ones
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
    choices = _choices(experiment, first_epochs)
    timings = [(one, timing) for one in first_epochs if (timing := timing_of(one)) is not None]
    if not choices and not timings:
        return  # nothing shows the files, and order.predictable says so

    effects = [*_choice_effects(choices, share), *_timing_effects(timings, share)]
    for level, outcome in ((chance, broken), (doubt_chance, warned)):
        for effect in effects:
            tests = _TESTS if effect.path is None else _TESTS * len(first_epochs)
            if tests * math.exp(effect.log_chance) < level:
                doubt = "" if outcome is broken else ". It may be luck: more runs would settle it"
                yield outcome(effect.description + doubt, effect.path)
                return
    yield passed(
        "a file's place in the list predicts neither whether nor when it is read; "
        f"{_could_miss(choices, timings, doubt_chance, share)}"
    )


def _choices(experiment: Experiment, passes: list[Pass]) -> list[tuple[Pass, Choice]]:
    # In data that is stored in order of length, a cut-off drops one end of the list.
    whole = [one for one in passes if experiment.runs[one.run].cut_off is None]
    size_is_known = experiment.population.size is not None
    found = [(one, choice_of(one, experiment.file_list, size_is_known)) for one in whole]
    return [(one, choice) for one, choice in found if choice is not None]


def _choice_effects(choices: list[tuple[Pass, Choice]], min_shift: float) -> Iterator[_Effect]:
    groups: list[tuple[str | None, Choice]] = [(one.path, choice) for one, choice in choices]
    if len(choices) > 1:
        files = [choice.files for _, choice in choices]
        mean_place = np.average([choice.mean_place for _, choice in choices], weights=files)
        groups.insert(0, (None, Choice(float(mean_place), sum(files))))
    for path, choice in groups:
        if choice.mean_place < 0.5 - min_shift:
            description = (
                f"the files that were read lie {choice.mean_place:.0%} of the way into the list on "
                f"average, where a shuffle gives 50%: {_SMALL_BUFFER}"
            )
            yield _Effect(description, log_chance_of_head(*choice), path)


def _timing_effects(timings: list[tuple[Pass, Timing]], min_share: float) -> Iterator[_Effect]:
    from scipy.special import log_ndtr

    groups: list[tuple[str | None, Timing]] = [(one.path, timing) for one, timing in timings]
    if len(timings) > 1:
        groups.insert(0, (None, _mean_timing(timings)))
    for path, timing in groups:
        if abs(timing.correlation) <= min_share:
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
    return Timing(correlation, sum(timing.variance for _, timing in timings) / len(timings) ** 2)


def _could_miss(
    choices: list[tuple[Pass, Choice]],
    timings: list[tuple[Pass, Timing]],
    level: float,
    floor: float,
) -> str:
    """Roughly, for a bias that all runs have."""
    surprise = math.log(_TESTS / max(level, MIN_DIVISOR))
    unseen = []
    if timings:
        limit = math.sqrt(2 * surprise * _mean_timing(timings).variance)
        unseen.append(f"a correlation with time under {min(max(limit, floor), 1):.2f}")
    if choices:
        shift = math.sqrt(surprise / (6 * sum(choice.files for _, choice in choices)))
        unseen.append(f"a lean of under {min(max(shift, floor), 0.5):.0%} toward its head")
    return f"it could miss {', or '.join(unseen)}"
