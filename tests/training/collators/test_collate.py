import pytest
from helpers import read_rows, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.torch import BertCollator, PackedDataset


def batch_of(rows, through):
    """The one pack of `rows`, fetched through our data set or as plain dicts."""
    mlpack.pack(write_rows("in", rows), "out", max_length=8)
    packs = PackedDataset("out").__getitems__([0]) if through == "dataset" else read_rows("out")
    return BertCollator(max_length=9)(packs)


@pytest.mark.parametrize("through", ["dataset", "dicts"])
@pytest.mark.parametrize("segments", ["segment_ids", "token_type_ids"])
@pytest.mark.parametrize("label", ["next_sentence_labels", "next_sentence_label"])
@pytest.mark.parametrize("labels", [(0, 1), ([0], [1])], ids=["numbers", "lists of one"])
def test_segments_and_next_sentence_labels_are_served_under_any_name(
    through, segments, label, labels
):
    rows = [
        {"input_ids": [101, 7, 102], segments: [0, 0, 1], label: labels[0]},
        {"input_ids": [101, 8, 102, 9, 102], segments: [0, 0, 0, 1, 1], label: labels[1]},
    ]
    batch = batch_of(rows, through)
    assert batch["input_ids"].tolist() == [[101, 7, 102, 101, 8, 102, 9, 102, 0]]
    assert batch["token_type_ids"].tolist() == [[0, 0, 1, 0, 0, 0, 1, 1, 0]]
    assert batch["next_sentence_labels"].tolist() == [[0, 1, -100]]


@pytest.mark.parametrize("through", ["dataset", "dicts"])
@pytest.mark.parametrize(
    "column", [{"token_type_ids": 1}, {"loss_mask": 1}, {"next_sentence_label": [0, 1]}]
)
def test_a_column_of_the_wrong_shape_is_refused_by_name(through, column):
    (name,) = column
    with pytest.raises(MlpackError, match=f"{name} does not have one value per"):
        batch_of([{"input_ids": [101, 7, 102]} | column], through)
