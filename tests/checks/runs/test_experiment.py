from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from mlpack.checks.randomness.chance import median_power, power_limit, share_limit
from mlpack.checks.randomness.lengths import groupings_over_time
from mlpack.checks.runs.experiment import measure_experiment
from mlpack.checks.runs.population import Population
from mlpack.order.traces.trace import Trace

SIZE = 4000
BATCH = 20
STEPS = np.arange(0, SIZE + 1, BATCH)


def shuffle(seed):
    return np.random.default_rng(seed).permutation(SIZE)


def experiment_of(*orders):
    traces = [
        Trace(f"runs/{run}/trace.csv", np.arange(len(order)) // BATCH, order)
        for run, order in enumerate(orders)
    ]
    return measure_experiment(traces, Population(SIZE))


def test_evidence_is_frozen():
    experiment = experiment_of(shuffle(0))
    with pytest.raises(FrozenInstanceError):
        experiment.batch_size = 1
    with pytest.raises(FrozenInstanceError):
        experiment.runs[0].passes = ()
    with pytest.raises(FrozenInstanceError):
        experiment.runs[0].tally.seen = 0


def test_runs_are_named_by_what_tells_them_apart():
    experiment = experiment_of(shuffle(0), np.append(shuffle(1), shuffle(2)))
    names = [one.name for one in experiment.passes]
    assert names == ["0/trace.csv", "1/trace.csv", "1/trace.csv (epoch 1)"]


@pytest.mark.parametrize(
    ("other", "wave"),
    [
        (shuffle(0), 1),
        (shuffle(0)[::-1], 1),
        (np.roll(shuffle(0), SIZE // 2), 1),
        (shuffle(1), 0),
    ],
    ids=["copied", "reversed", "rotated", "independent"],
)
def test_agreement_between_two_runs(other, wave):
    (pair,) = experiment_of(shuffle(0), other).pairs
    assert pair.agreement.wave == pytest.approx(wave, abs=0.05)


def test_overlap_is_a_share_of_the_shorter_run():
    (pair,) = experiment_of(np.arange(400), np.arange(300, 1300)).pairs
    assert pair.overlap == 0.25


def test_the_halves_of_sorted_lengths_explain_three_quarters():
    lengths = np.arange(SIZE, 0, -1)
    groupings = groupings_over_time(
        "x", lengths, STEPS[::25], None, is_packed=False, is_online=False
    )
    halves = next(each for each in groupings if each.degrees == 1)
    assert halves.squares / halves.rows == pytest.approx(3 / 4, abs=0.001)


@pytest.mark.parametrize("level", [0.1, 0.01])
def test_limits_are_passed_as_often_as_their_level_says(level):
    rng = np.random.default_rng(0)
    waves = rng.normal(size=(20_000, 17, 2)) @ [1, 1j]
    noise = np.array([median_power(row) for row in waves[:, 1:]])
    passed = np.mean(abs(waves[:, 0]) ** 2 > noise * power_limit(16, level))
    assert passed == pytest.approx(level, rel=0.2)
    shares = rng.binomial(400, 0.2, 20_000) / 400
    assert np.mean(shares > share_limit(400, 0.2, level)) == pytest.approx(level, rel=0.3)
