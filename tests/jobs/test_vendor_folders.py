"""What the vendors' trainers find in an output folder."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, read_rows, statuses

import mlpack


def test_habanas_folder_holds_only_shards_and_all_commands_still_work(bert):
    mlpack.pack(bert, "out", format="habana", shards=2)
    assert sorted(os.listdir("out")) == ["strategy_mixed_part_0", "strategy_mixed_part_1"]
    assert mlpack.pack(bert, "out", format="habana", shards=2).already_done
    report = mlpack.audit("out/", source=bert)
    assert statuses(report, "pack.checksums") == statuses(report, "pack.ids") == {"pass"}
    mlpack.unpack("out", "back")
    columns = ["input_ids", "masked_lm_ids"]
    assert read_rows("back", columns) == read_rows(bert, columns)
    Path("out/strategy_mixed_part_1").unlink()
    assert mlpack.audit("out").verdict == "fail"


@pytest.mark.parametrize("format", ["habana", "parquet"])
def test_sidecars_that_outlive_their_folder_are_replaced(bert, format):
    mlpack.pack(bert, "out", format="habana")
    shutil.rmtree("out")
    assert not mlpack.pack(bert / "part-0.parquet", "out", format=format).already_done
    assert mlpack.audit("out", source=bert / "part-0.parquet").verdict == "pass"
    assert Path("out_mlpack").exists() == (format == "habana")


def test_overwriting_a_released_output_clears_its_folder(bert):
    shutil.copytree(FIXTURES / "stored_v1/habana", "out")
    mlpack.pack(bert, "out", format="habana", shards=1, overwrite=True)
    assert os.listdir("out") == ["strategy_mixed_part_0"]


@pytest.mark.parametrize(("format", "ranks"), [("nvidia", 2), ("habana", 2), ("graphcore", None)])
def test_only_trainers_that_deal_whole_files_limit_the_ranks(bert, format, ranks):
    assert mlpack.pack(bert, "out", format=format, shards=2).max_ranks == ranks
