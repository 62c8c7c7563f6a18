"""Real loaders, judged by `mlpack.check`. Each runs the manual's recipe, or an edit of it."""

import io
import os
import re
import tarfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest.mock import patch

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import ROOT, failed, message

import mlpack

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/reference/recording.md").read_text()
RECIPES = dict(re.findall(r"^### (.*?)\n.*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
TORCH = "PyTorch"
STREAMING = "Hugging Face streaming"
WEBDATASET = "WebDataset"
GRAIN = "Grain"

WHOLE = "whole"
STOPPED = "stopped"
SAMPLES = {WHOLE: 5_000, STOPPED: 50_000}  # a stopped run reads little, so it can have more
STOP_SHARE = 0.04
SEEDS = (2_718_281_828, 314_159_265, 1_618_033_988)
BATCH_SIZE = 20  # over all ranks


@dataclass(frozen=True)
class Case:
    loader: str
    name: str
    fails: str = ""  # a pattern for the rule that must fail; nothing if the loader is honest
    edits: dict[str, str] = field(default_factory=dict)
    says: str = ""  # words that name the cause, in a failure's message or remedy
    extents: tuple[str, ...] = (WHOLE, STOPPED)
    seeds: tuple[int, ...] = SEEDS
    shards: int = 500
    epochs: int = 1
    ranks: int = 1
    workers: int = 0
    gives_source: bool = False  # `check` is given the data set's lengths


class Unsharded(torch.utils.data.IterableDataset):
    """Takes no notice of which worker it runs in."""

    def __init__(self, dataset, sampler):
        self.dataset = dataset
        self.sampler = sampler

    def __iter__(self):
        return (self.dataset[index] for index in self.sampler)


def with_sampler(sampler):
    return {
        "DistributedSampler(dataset, ranks, rank, shuffle=True, seed=seed)": sampler,
        "sampler.set_epoch(epoch)": "pass",
    }


# Where several order rules see a fault, any of them will do.
ORDER = r"order\..*"
ONE_SEED = SEEDS[:1] * 3
TWO_EPOCHS = {"epochs": 2, "extents": (WHOLE,)}
SHUFFLED_LIST = "rng.sample(files, len(files))"
STREAM_SHUFFLE = "stream.shuffle(seed=seed, buffer_size=1000)"
GRAIN_EPOCH_SEED = "samples.shuffle(epoch_seed)"

HONEST = [
    Case(TORCH, "recipe", epochs=2, gives_source=True),
    Case(TORCH, "ranks and workers", ranks=2, workers=2),
    Case(TORCH, "no file column", edits={'"file": "file", ': ""}),
    Case(STREAMING, "recipe", epochs=2),
    Case(STREAMING, "ranks and workers", ranks=2, workers=2),
    Case(STREAMING, "no file column", edits={'"file": "file", ': ""}, extents=(STOPPED,)),
    Case(
        STREAMING,
        "load_dataset",
        edits={
            'IterableDataset.from_generator(rows, gen_kwargs={"files": files})': (
                'datasets.load_dataset("parquet", data_files=files, streaming=True)["train"]'
            ),
            '"file": "file"': '"file": lambda batch: batch["id"] // 200',
        },
        shards=250,
        extents=(STOPPED,),
    ),
    Case(WEBDATASET, "recipe", epochs=2, gives_source=True),
    Case(WEBDATASET, "ranks and workers", ranks=2, workers=2),
    Case(WEBDATASET, "no file column", edits={'"file": "__url__", ': ""}, extents=(STOPPED,)),
    Case(GRAIN, "recipe", epochs=2),
    Case(GRAIN, "ranks", ranks=2),
    Case(
        GRAIN,
        "two epochs in one pass",
        edits={
            GRAIN_EPOCH_SEED: "samples.shuffle(seed).repeat(epochs)",
            "in range(epochs)": "in range(1)",
            "columns=columns": 'columns=columns | {"epoch": None}',
        },
        **TWO_EPOCHS,
    ),
]
MISCONFIGURED = [
    Case(TORCH, "no shuffle", ORDER, {"shuffle=True": "shuffle=False"}),
    Case(TORCH, "one seed", "order.distinct", seeds=ONE_SEED),
    Case(
        TORCH,
        "no set_epoch",
        ORDER,
        {"sampler.set_epoch(epoch)": "pass"},
        "set_epoch",
        **TWO_EPOCHS,
    ),
    Case(TORCH, "seed + epoch", ORDER, says="seed + epoch", seeds=(0, 1, 2), **TWO_EPOCHS),
    Case(
        TORCH,
        "unsharded workers",
        "coverage.repeated",
        {"dataset, batch_size, sampler=sampler": "Unsharded(dataset, sampler), batch_size"},
        says="worker",
        workers=2,
    ),
    Case(TORCH, "unsharded ranks", "coverage.repeated", {"ranks, rank,": "1, 0,"}, ranks=2),
    Case(
        TORCH,
        "replacement",
        "coverage.repeated",
        with_sampler("data.RandomSampler(dataset, replacement=True)"),
        says="replacement",
    ),
    Case(
        TORCH,
        "weighted by length",
        ORDER,
        with_sampler("data.WeightedRandomSampler(1 / lengths, len(dataset), replacement=False)"),
        gives_source=True,
    ),
    Case(
        TORCH,
        "subset",
        f"{ORDER}|coverage.missing",
        with_sampler("data.SubsetRandomSampler(range(0, len(dataset), 4))"),
    ),
    Case(
        TORCH,
        "drop_last",
        "coverage.missing",
        {"batch_size, sampler": "48, drop_last=True, sampler"},
        extents=(WHOLE,),
    ),
    Case(STREAMING, "no shuffle", ORDER, {STREAM_SHUFFLE: "stream"}),
    Case(STREAMING, "no shard shuffle", ORDER, {"stream.shuffle(": "stream.skip(0).shuffle("}),
    Case(STREAMING, "one seed", "order.distinct", seeds=ONE_SEED),
    Case(
        STREAMING,
        "no set_epoch",
        ORDER,
        {"stream.set_epoch(epoch)": "pass"},
        "set_epoch",
        **TWO_EPOCHS,
    ),
    Case(STREAMING, "too few shards", ORDER, says="shard", shards=2),
    Case(
        STREAMING,
        "a seed for each rank",
        "coverage.repeated",
        {"seed=seed": "seed=seed + rank"},
        ranks=2,
        extents=(WHOLE,),
    ),
    Case(WEBDATASET, "no shard shuffle", ORDER, {SHUFFLED_LIST: "files"}),
    Case(
        WEBDATASET,
        "shard buffer of 100",
        ORDER,
        {SHUFFLED_LIST: "files", "shardshuffle=False": "shardshuffle=100, seed=seed"},
        says="buffer",
    ),
    Case(
        WEBDATASET,
        "shard buffer that yields before it is full",
        ORDER,
        {SHUFFLED_LIST: "files", "shardshuffle=False": "shardshuffle=500, seed=seed"},
        extents=(STOPPED,),
    ),
    Case(WEBDATASET, "one seed", "order.distinct", seeds=ONE_SEED, extents=(STOPPED,)),
    Case(WEBDATASET, "too few shards", ORDER, says="shard", shards=1),
    Case(
        WEBDATASET,
        "unsharded workers",
        "coverage.repeated",
        {"nodesplitter=": "workersplitter=None, nodesplitter="},
        says="worker",
        workers=2,
        extents=(STOPPED,),
    ),
    Case(
        WEBDATASET,
        "shards with replacement",
        "coverage.repeated",
        {SHUFFLED_LIST: "rng.choices(files, k=len(files))"},
        extents=(WHOLE,),
    ),
    Case(GRAIN, "no shuffle", ORDER, {GRAIN_EPOCH_SEED: "samples"}),
    Case(
        GRAIN,
        "window shuffle",
        ORDER,
        {
            GRAIN_EPOCH_SEED: "grain.experimental.WindowShuffleMapDataset("
            "samples, window_size=1000, seed=epoch_seed)"
        },
    ),
    Case(GRAIN, "one seed", "order.distinct", seeds=ONE_SEED, extents=(STOPPED,)),
    Case(GRAIN, "one order", ORDER, {GRAIN_EPOCH_SEED: "samples.shuffle(seed)"}, **TWO_EPOCHS),
    Case(
        GRAIN,
        "seed + epoch",
        ORDER,
        {GRAIN_EPOCH_SEED: "samples.shuffle(seed + epoch)"},
        says="seed + epoch",
        seeds=(0, 1, 2),
        **TWO_EPOCHS,
    ),
]


def each_extent(cases):
    experiments = [
        pytest.param(case, extent, id=f"{case.loader}, {case.name}, {extent}")
        for case in cases
        for extent in case.extents
    ]
    return pytest.mark.parametrize(("case", "extent"), experiments)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """`load_dataset` would report its use to Hugging Face, even for local files."""
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("datasets").absolute())


def lengths_of(samples):
    return np.random.default_rng(0).integers(5, 513, samples)


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows).drop_columns("file"), path)


def write_tar(path, rows):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for row in rows:
            member = tarfile.TarInfo(f"{row['id']}.txt")
            member.size = row["length"]
            tar.addfile(member, io.BytesIO(b"x" * member.size))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Gives the variables in which a recipe expects its data."""

    @cache
    def variables(loader, samples, shards):
        lengths = lengths_of(samples)
        per_file = samples // shards
        rows = [
            {"id": index, "file": index // per_file, "length": length}
            for index, length in enumerate(lengths.tolist())
        ]
        if loader == TORCH:
            return {"dataset": rows, "lengths": lengths}
        if loader == GRAIN:
            return {"source": rows, "file_sizes": [per_file] * shards}
        folder = tmp_path_factory.mktemp("shards")
        suffix = "tar" if loader == WEBDATASET else "parquet"
        write = write_tar if loader == WEBDATASET else write_parquet
        files = [str(folder / f"part-{shard:03}.{suffix}") for shard in range(shards)]
        for shard, file in enumerate(files):
            write(file, rows[shard * per_file : (shard + 1) * per_file])
        return {"files": files}

    return variables


class TargetReached(Exception):
    pass


def trainer(last_step):
    steps = 0

    def train(batch):
        nonlocal steps
        steps += 1
        if steps == last_step:
            raise TargetReached

    return train


def edited_recipe(case):
    code = RECIPES[case.loader]
    for old, new in case.edits.items():
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    return code


def judge(case, extent, stored):
    samples = SAMPLES[extent]
    last_step = round(STOP_SHARE * samples / BATCH_SIZE) if extent == STOPPED else None
    seeds = case.seeds if extent == STOPPED else case.seeds[:2]
    folders = [f"runs/{run}" for run in range(len(seeds))]
    for folder, seed in zip(folders, seeds, strict=True):
        for rank in range(case.ranks):
            variables = stored(case.loader, samples, case.shards) | {
                "batch_size": BATCH_SIZE // case.ranks,
                "data": torch.utils.data,
                "datasets": datasets,
                "epochs": case.epochs,
                "folder": folder,
                "rank": rank,
                "ranks": case.ranks,
                "seed": seed,
                "train": trainer(last_step),
                "Unsharded": Unsharded,
                "workers": case.workers,
            }
            torch.manual_seed(seed)
            launcher = patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(case.ranks))
            with launcher, suppress(TargetReached):
                exec(edited_recipe(case), variables)
    epochs = case.epochs if extent == WHOLE else None
    if case.gives_source:
        np.save("lengths.npy", lengths_of(samples))
        return mlpack.check(folders, source="lengths.npy", epochs=epochs)
    return mlpack.check(folders, samples=samples, epochs=epochs)


def objections(report):
    return [
        f"{finding.status} {finding.rule}: {finding.message}"
        for finding in report.findings
        if finding.status == "fail"
        or (finding.status == "warn" and finding.rule.startswith("order."))
    ]


@each_extent(HONEST)
def test_an_honest_loader_passes(case, extent, stored):
    report = judge(case, extent, stored)
    assert objections(report) == []
    rows = case.epochs * SAMPLES[extent] if extent == WHOLE else STOP_SHARE * SAMPLES[extent]
    assert f" {round(rows):,} rows" in message(report, "coverage.repeated")


@each_extent(MISCONFIGURED)
def test_a_misconfigured_loader_fails(case, extent, stored):
    report = judge(case, extent, stored)
    assert any(re.fullmatch(case.fails, rule) for rule in failed(report)), objections(report)
    failures = [finding for finding in report.findings if finding.status == "fail"]
    advice = " ".join(f"{finding.message} {finding.remedy}" for finding in failures)
    assert case.says in advice
