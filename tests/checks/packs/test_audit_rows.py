"""`audit` on data with one sequence in each row, against the reference's copy."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import bert_rows, failed, faults, message, padded, write_rows

import mlpack
from mlpack import MlpackError


def rows():
    """Padded with the end token and without a mask, as the LoRA benchmark's are."""
    tokens = np.random.default_rng(0).integers(3, 32_000, (40, 512))
    tokens[::2, 400:] = 2
    labels = np.where(np.arange(512) < 300, -100, tokens)
    return {"input_ids": tokens.tolist(), "labels": labels.tolist(), "id": list(range(40))}


@pytest.mark.parametrize("column", [None, "input_ids", "labels"])
def test_rows_are_compared_with_the_reference(column):
    pq.write_table(pa.table(rows()), "reference.parquet")
    ours = rows()
    if column:
        ours[column][7][350] += 1
    pq.write_table(pa.table(ours).take(np.arange(40)[::-1]), "ours.parquet")
    report = mlpack.audit("ours.parquet", source="reference.parquet")
    assert faults(report) == ([("pack.content", "fail")] if column else [])
    assert ("row 32" if column else "all 40 sequences") in message(report, "pack.content")


def test_an_empty_row_is_the_references_own():
    pq.write_table(pa.table({"input_ids": [[1, 2], [], [3]]}), "ours.parquet")
    assert faults(mlpack.audit("ours.parquet", source="ours.parquet")) == []


def test_without_a_source_rows_are_no_packs():
    pq.write_table(pa.table(rows()), "ours.parquet")
    with pytest.raises(MlpackError, match="not packed"):
        mlpack.audit("ours.parquet")


def test_padded_examples_equal_the_same_ones_unpadded():
    examples = bert_rows(30)
    write_rows("padded.parquet", list(map(padded, examples)))
    report = mlpack.audit("padded.parquet", source=write_rows("bare.parquet", examples))
    assert failed(report) == set()
    assert "all 30 sequences" in message(report, "pack.content")


def test_megatrons_files(data):
    assert "all 20 sequences" in message(
        mlpack.audit(data / "megatron", source=data / "megatron"), "pack.content"
    )


def test_padded_bert_records_equal_the_ragged_ones(data):
    report = mlpack.audit(data / "wiki_512_hdf5_fixed", source=data / "wiki_512_hdf5_varlen")
    assert failed(report) == set()
    assert "all 4,314 sequences" in message(report, "pack.content")
