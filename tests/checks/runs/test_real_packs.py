"""The compact tables of packed data, against its rows read plainly."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import read_rows

import mlpack
from mlpack.checks.inputs.packed import PackedInput
from mlpack.checks.packs.ids import IdCounter
from mlpack.checks.runs.real_packs import RealPacks
from mlpack.formats.containers import parquet
from mlpack.sources.packed.data import PackedData


@pytest.mark.parametrize("seed", range(4))
def test_each_id_leads_to_its_pack_and_its_length(seed, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_BATCH_ROWS", 7)
    rng = np.random.default_rng(seed)
    # Some packs are empty, some ids are absent, and late values outgrow one byte and two.
    sizes = [*rng.integers(seed % 2, 5, 100), 300]
    lengths = np.append(rng.integers(1, 200, sum(sizes) - 2), [300, 70_000])
    ids = rng.permutation(sum(sizes) + 20)[: sum(sizes)]
    ends = np.cumsum(sizes)[:-1]
    columns = {"sample_ids": np.split(ids, ends), "seq_lengths": np.split(lengths, ends)}
    pq.write_table(pa.table(columns), "packs.parquet")

    real = RealPacks.read(PackedData("packs.parquet"))
    assert real.pack_of(ids).tolist() == np.repeat(np.arange(len(sizes)), sizes).tolist()
    assert real.length_of(ids).tolist() == lengths.tolist()
    assert real.sizes.tolist() == sizes
    asked = np.arange(-3, len(ids) + 30)
    assert asked[real.has(asked)].tolist() == real.ids().tolist() == sorted(ids)


def test_check_takes_the_tables_from_the_pass_that_recounts(bert, monkeypatch):
    mlpack.pack(bert, "packed", seed=0, shards=3, algorithm="lpfhp")
    rows = [row for file in PackedData("packed").files for row in read_rows(file)]
    monkeypatch.delattr(PackedData, "index_blocks")
    real = PackedInput("packed", None, expects_traces=True, as_is=False).population.packs
    for pack, row in enumerate(rows):
        ids = np.array(row["sample_ids"])
        assert set(real.pack_of(ids)) == {pack}
        assert real.length_of(ids).tolist() == row["seq_lengths"]
    assert real.file_packs.sum() == len(rows)


@pytest.mark.parametrize("count", [8, 50, 20_000])  # the last is compiled
@pytest.mark.parametrize("faults", [0, 3])
def test_ids_are_counted_as_a_set_counts_them(count, faults):
    rng = np.random.default_rng(count)
    ids = rng.permutation(count)
    ids[:faults] = [-1, ids[-1], 2**31][:faults]
    counter = IdCounter(has_pieces=False)
    for half in np.split(ids, 2):
        counter.add("file", 0, pa.record_batch({"sample_ids": half[:, None].tolist()}))
    found = counter.finish()
    present = set(ids.tolist()) - {-1, 2**31}
    assert (found.present, found.end) == (len(present), max(present) + 1)
    assert found.repeated.count == faults
    assert list(found.first_gaps) == sorted(set(range(count + 5)) - present)[:5]


@pytest.mark.parametrize("options", [{}, {"balance": True}])
@pytest.mark.parametrize("formats", [["parquet"], ["nvidia"], ["parquet", "parquet"]])
def test_a_short_order_starts_like_the_whole_epoch_without_the_whole_index(
    bert, formats, options, monkeypatch
):
    sets = [f"set-{number}" for number in range(len(formats))]
    for seed, (name, format) in enumerate(zip(sets, formats, strict=True)):
        mlpack.pack(bert, name, seed=seed, format=format, shards=3, algorithm="lpfhp")
    step = {"ranks": 2, "packs_per_rank": 4, "seed": 9, **options}
    whole = mlpack.write_order(sets, "whole.parquet", **step)
    monkeypatch.delattr(PackedData, "index")
    short = mlpack.write_order(sets, "short.parquet", steps=10, **step)
    expected = [row for row in read_rows("whole.parquet") if row["step"] < 10]
    assert read_rows("short.parquet") == expected
    assert short.batch_size == whole.batch_size
