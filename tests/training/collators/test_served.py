"""What is stored is served or refused by name, alike through our data set and as plain rows."""

import copy

import pytest
from helpers import read_rows, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.torch import BertCollator, FlatCollator, PackedDataset

both_collators = pytest.mark.parametrize("collator", [BertCollator, FlatCollator])
TOKENS = [[40, 17, 23], [55, 12, 31, 48]]


@pytest.fixture(params=["dataset", "items", "dicts"])
def stored(request):
    """From columns with a value for each of the two sequences, to their one pack."""

    def pack_of(options=None, **columns):
        rows = [
            {"input_ids": tokens} | {name: values[row] for name, values in columns.items()}
            for row, tokens in enumerate(TOKENS)
        ]
        mlpack.pack(write_rows("in", rows), "out", max_length=7, algorithm="lpfhp", **options or {})
        if request.param == "dicts":
            return read_rows("out")
        packs = PackedDataset("out").__getitems__([0])
        return packs if request.param == "dataset" else list(packs)

    return pack_of


@both_collators
@pytest.mark.parametrize(
    "column", [{"label": [2, 0]}, {"labels": [2, 0]}, {"label_ids": [[2], [0]]}], ids=str
)
def test_class_labels_travel_in_packing_and_become_labels_on_request(stored, collator, column):
    packs = stored(**column)
    batch = collator()(packs)
    assert batch["packing"].class_labels.tolist() == [2, 0]
    assert batch["labels"].shape == batch["input_ids"].shape
    expected = [[2, 0, -100]] if collator is BertCollator else [2, 0]
    assert collator(class_labels=True)(packs)["labels"].tolist() == expected


def test_an_empty_row_has_no_classes_and_breaks_nothing():
    mlpack.pack(write_rows("in", [{"input_ids": [4, 5], "label": 1}]), "out")
    assert FlatCollator()([PackedDataset("out")[-1]])["packing"].class_labels.tolist() == []


def test_class_labels_keep_their_kind(stored):
    assert FlatCollator(class_labels=True)(stored(label=[0.5, 2]))["labels"].tolist() == [0.5, 2]


def test_classes_that_are_words_travel_but_cannot_be_labels(stored):
    packs = stored(label=["good", "bad"])
    assert FlatCollator()(packs)["packing"].class_labels.tolist() == ["good", "bad"]
    with pytest.raises(MlpackError, match=r"label .* number"):
        FlatCollator(class_labels=True)(packs)


@both_collators
@pytest.mark.parametrize(
    "column",
    [
        {"labels": [[9, 9], [8, 8, 8, 8, 8]]},  # together, as long as the tokens
        {"labels": [[0.5] * 3, [0.5] * 4]},
        {"decoder_input_ids": [[1, 2, 3], [1, 2, 3, 4]]},
        {"target_ids": [[1, 2], [3, 4]]},
        {"global_attention_mask": [[1, 0, 0], [1, 0, 0, 0]]},
        {"attention_mask": [[1, 0, 1], [1, 1, 1, 1]]},
        {"position_ids": [[[0, 1, 2]] * 2, [[0, 1, 2, 3]] * 2]},
        {"pixel_values": [[[0.5, 0.5]], [[0.25, 0.5]]]},
        {"image": [None, {"bytes": b"x"}]},
    ],
    ids=lambda column: next(iter(column)),
)
def test_what_has_no_place_is_refused_by_name(stored, collator, column):
    (name,) = column
    packs = stored(**column)
    with pytest.raises(MlpackError, match=rf'^{name} .*`ignore=\["{name}"\]`'):
        collator()(packs)
    assert collator(ignore=[name])(packs)["input_ids"][0, :7].tolist() == TOKENS[0] + TOKENS[1]


def test_the_data_set_serves_such_columns_to_a_collator_of_your_own():
    rows = [{"input_ids": [n] * 2, "labels": [n] * (n + 3), "image": bytes(n)} for n in range(9)]
    mlpack.pack(write_rows("in", rows), "out", max_length=4, shards=3)
    dataset = copy.deepcopy(PackedDataset("out"))  # without its maps, as a worker gets it
    for index, row in enumerate(read_rows("out")):
        assert dataset[index]["labels"].tolist() == row["labels"]
        assert dataset[index]["image"].tolist() == row["image"]
    assert not len(dataset[-1]["image"])


@both_collators
def test_other_numbers_are_passed_on_and_leftover_text_is_harmless(stored, collator):
    packs = stored(start_positions=[[1], [2]], image_id=[7, None], target=["a", "b"])
    columns = collator()(packs)["packing"].columns
    assert {name: values.tolist() for name, values in columns.items()} == {
        "start_positions": [1, 2],
        "image_id": [7, -100],
    }


def test_weights_keep_their_labels_and_are_served(stored):
    packs = stored(loss_mask=[[0, 0.5, 1], [0, None, 0.25, 1]], sample_weight=[1, 2])
    batch = FlatCollator()(packs)
    assert batch["labels"].tolist() == [[-100, 17, 23, -100, -100, 31, 48]]
    assert batch["packing"].loss_weights.tolist() == [0, 0.5, 1, 0, 0, 0.5, 2]


def test_a_missing_weight_is_not_guessed(stored):
    with pytest.raises(MlpackError, match="sample_weight is missing"):
        FlatCollator()(stored(sample_weight=[3, None]))


def test_stored_positions_are_served_or_refused(stored):
    packs = stored(position_ids=[[2, 3, 4], [2, 3, 4, 5]])
    expected = [[2, 3, 4, 2, 3, 4, 5]]
    assert BertCollator(7)(packs)["position_ids"].tolist() == expected
    assert FlatCollator(first_position=2)(packs)["position_ids"].tolist() == expected
    with pytest.raises(MlpackError, match=r"position_ids .*`first_position`"):
        FlatCollator()(packs)


def test_shifted_labels_are_refused_or_moved_back(stored):
    packs = stored({"per_token": "labels"}, labels=[[17, 23, -100], [-100, 31, 48, -100]])
    with pytest.raises(MlpackError, match="already shifted"):
        FlatCollator()(packs)
    moved = FlatCollator(shifted_labels=True)(packs)["labels"]
    assert moved.tolist() == [[-100, 17, 23, -100, -100, 31, 48]]
    kept = FlatCollator(shifted_labels=False)(packs)["labels"]
    assert kept.tolist() == [[-100, 23, -100, -100, 31, 48, -100]]


def test_data_without_a_target_is_not_trained_on():
    write_rows("in", [{"input_ids": [4, 5, 6], "completion_mask": [0, 0, 0]}])
    mlpack.pack("in", "out")
    with pytest.raises(MlpackError, match="no token is a target, by completion_mask"):
        PackedDataset("out")
    assert len(PackedDataset("out", require_targets=False)) == 1
    with pytest.warns(UserWarning, match="no token of this batch is a target"):
        FlatCollator()(read_rows("out"))


def test_nested_numbers_of_any_name_are_passed_on():
    write_rows("in", [{"input_ids": [5, 6], "bbox": [[1, 2], [3, 4]], "advantages": [0.5]}])
    mlpack.pack("in", "out")
    for packs in (PackedDataset("out").__getitems__([0]), read_rows("out")):
        columns = FlatCollator()(packs)["packing"].columns
        assert columns["bbox"].tolist() == [[1, 2], [3, 4]]
        assert columns["advantages"].tolist() == [0.5]
