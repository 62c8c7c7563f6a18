"""Reading ahead changes when items are made, and nothing else."""

import pytest

from mlpack.common.threads import read_ahead


@pytest.mark.parametrize("items", [[], [None], [0, [], None, 3, 4, 5]])
def test_the_items_come_in_their_order(items):
    assert list(read_ahead(items, count=2)) == items


def test_an_error_comes_after_the_items_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(read_ahead((6 // each for each in [3, 2, 0, 1]), count=3))
    assert seen == [2, 3]


def test_no_more_are_made_than_were_asked_for():
    numbers = iter(range(100))
    ahead = read_ahead(numbers, count=2)
    assert next(ahead) == 0
    ahead.close()
    assert next(numbers) == 3
