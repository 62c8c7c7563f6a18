import numpy as np
import pytest
import torch

from mlpack import MlpackError, sequence_expand


def test_whole_sequences_are_repeated():
    letters = np.array(list("abcd"))
    assert "".join(sequence_expand(letters, [0, 2, 4], x_offsets=[0, 2, 4])) == "ababcdcd"


def test_gradients_flow_back_to_each_row():
    x = torch.ones(3, 2, requires_grad=True)
    sequence_expand(x, torch.tensor([0, 2, 2, 5], dtype=torch.int32)).sum().backward()
    assert x.grad.tolist() == [[2, 2], [0, 0], [3, 3]]


@pytest.mark.parametrize("offsets", [[0, 2], [1, 2, 3, 4], [0, 3, 2, 4]])
def test_bad_offsets_are_refused(offsets):
    with pytest.raises(MlpackError):
        sequence_expand(torch.ones(3, 2), offsets)
