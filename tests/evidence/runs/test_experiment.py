from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from mlpack.evidence.runs.experiment import measure_experiment
from mlpack.evidence.runs.length_effects import Cycle, Trend, length_profile
from mlpack.evidence.runs.population import Population
from mlpack.traces.trace import Trace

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
    ("other", "correlation", "wave"),
    [
        (shuffle(0), 1, 1),
        (shuffle(0)[::-1], 1, 1),
        (np.roll(shuffle(0), SIZE // 2), 0.5, 1),
        (shuffle(1), 0, 0),
    ],
    ids=["copied", "reversed", "rotated", "independent"],
)
def test_agreement_between_two_runs(other, correlation, wave):
    (pair,) = experiment_of(shuffle(0), other).pairs
    assert pair.agreement.correlation == pytest.approx(correlation, abs=0.05)
    assert pair.agreement.wave == pytest.approx(wave, abs=0.05)


def test_overlap_is_a_share_of_the_shorter_run():
    (pair,) = experiment_of(np.arange(400), np.arange(300, 1300)).pairs
    assert pair.overlap == 0.25
    assert pair.coverage == (0.1, 0.25)


def effect_of(kind, lengths):
    effects = length_profile(lengths, STEPS, packs=None).effects
    (effect,) = [effect for effect in effects if isinstance(effect.pattern, kind)]
    return effect


def test_a_trend_explains_all_of_sorted_lengths():
    effect = effect_of(Trend, np.arange(SIZE, 0, -1))
    assert not effect.pattern.rising
    assert effect.squares / effect.rows == pytest.approx(1, abs=0.001)


def test_a_cycle_is_found_with_its_period():
    lengths = 1 + np.arange(SIZE) % (8 * BATCH)
    assert effect_of(Cycle, lengths).pattern.steps == 8
