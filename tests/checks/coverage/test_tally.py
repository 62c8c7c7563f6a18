import numpy as np
import pytest

from mlpack.checks.coverage.epoch_walk import Missing
from mlpack.checks.coverage.epochs import UNKNOWN, infer_epochs
from mlpack.checks.coverage.occurrences import Occurrence
from mlpack.checks.coverage.repeat_causes import Replay, SharedShard
from mlpack.checks.coverage.tally import tally_run
from mlpack.checks.runs.population import Population
from mlpack.order.traces.trace import SampleId, Trace

SIZE = 100


def tally_of(samples, batch=10, **columns):
    samples = np.array(samples)
    trace = Trace("run", np.arange(len(samples)) // batch, samples, **columns)
    return tally_run(trace, Population(SIZE), first_id=0).tally


def test_a_replay_is_found_with_its_steps():
    (repeats,) = tally_of([*range(40), *range(20, SIZE)]).repeats
    assert repeats.samples == 20
    assert repeats.examples[0] == (
        Occurrence(SampleId("20"), 2, None),
        Occurrence(SampleId("20"), 4, None),
    )
    assert repeats.cause == Replay(first_step=2, last_step=3)


def test_ranks_on_one_shard_are_found():
    (repeats,) = tally_of(np.repeat(np.arange(30), 2), rank=np.tile([5, 2], 30)).repeats
    assert isinstance(repeats.cause, SharedShard)
    assert repeats.cause == (2, 5)


def test_a_finished_epoch_lists_what_it_lacks():
    tally = tally_of([*range(98), *range(50)], batch=7, epoch=np.repeat([0, 1], [98, 50]))
    assert tally.repeats == ()
    assert tally.missing == (
        Missing(
            0,
            first_step=0,
            last_step=13,
            samples=2,
            examples=(SampleId("98"), SampleId("99")),
            steps_worth=2 / 7,
        ),
    )


def test_strangers_are_set_aside():
    tally = tally_of([0, 1, 777, 2, 777])
    assert tally.seen == 3
    assert tally.strangers.ids == 1
    assert tally.strangers.rows.total == 2
    assert tally.repeats == ()


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ([0, 1, 2, 3, 3, 2, 1, 0], [0, 0, 0, 0, 1, 1, 1, 1]),
        ([0, 0, 1, 2, 3, 3, 2, 1], [0, 0, 0, 0, 0, UNKNOWN, UNKNOWN, UNKNOWN]),
    ],
    ids=["sound", "an early repeat"],
)
def test_epochs_are_inferred_up_to_the_first_faulty_one(codes, expected):
    labels = infer_epochs(np.array(codes), step=np.arange(len(codes)), size=4)
    assert labels.of_row.tolist() == expected
