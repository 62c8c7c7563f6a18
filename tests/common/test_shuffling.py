import numpy as np
import pytest

from mlpack.common.shuffling import shuffle_large


@pytest.mark.parametrize("size", [0, 1, 2, 3, 255, 256, 257, 16_385, 70_001])
@pytest.mark.parametrize("earlier_draws", [0, 1])  # one leaves half a word in the generator
def test_it_leaves_the_values_and_the_generator_as_numpy_does(size, earlier_draws):
    ours, numpys = (np.random.default_rng(size) for _ in range(2))
    for generator in (ours, numpys):
        generator.integers(0, 2**32, earlier_draws, np.uint32)
    values = np.arange(size, dtype=np.int32)
    shuffle_large(values, ours)
    assert np.array_equal(values, numpys.permutation(size))
    assert ours.bit_generator.state == numpys.bit_generator.state
