from pathlib import Path

import pytest
from helpers import round_trip, write_rows

import mlpack
from mlpack import MlpackError


def test_natural_order_strays_and_unreadable_files():
    for number in (10, 2):
        write_rows(f"in/part-{number}", [{"input_ids": [number]}])
    for name in ("README.md", "_SUCCESS", ".hidden", "x.index", "stats.json"):
        Path("in", name).write_text('{"rows": 2}')
    Path("in/README.md").write_text("# Data")
    Path("in/x.index").write_text("0 10")
    assert round_trip("in/*") == round_trip("in") == [{"input_ids": [2]}, {"input_ids": [10]}]
    assert len(mlpack.pack("in", "packed").passed_over) == 5
    Path("in/part-3").write_bytes(b"\1garbage")
    with pytest.raises(MlpackError, match="part-3"):
        mlpack.pack("in", "out")


@pytest.mark.slow
def test_splits_are_never_mixed():
    from datasets import Dataset, DatasetDict

    splits = {"train": [{"input_ids": [1]}], "holdout": [{"input_ids": [2]}]}
    DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()}).save_to_disk(
        "saved"
    )
    write_rows("flat/part_0", splits["train"])
    write_rows("flat/part_eval_10k", splits["holdout"])
    for folder in ("saved", "flat"):
        with pytest.raises(MlpackError, match="`split`"):
            mlpack.pack(folder, "out")
        assert round_trip(folder, split="train") == splits["train"]
