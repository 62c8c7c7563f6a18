"""Blends: the order that is planned and served, and how `check` judges it."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import documents, failed, faults, message, read_rows, statuses, write_rows
from hypothesis import given, strategies as st

import mlpack
from mlpack import MlpackError
from mlpack.order.pack_order import PackOrder
from mlpack.torch import FlatCollator, OnlinePackSampler, PackedDataset, PackLoader, PackSampler

STEP = {"ranks": 2, "packs_per_rank": 4}
WEIGHTS = [0.7, 0.3]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Chats with labels, and fewer documents of plain text, some of them split."""
    folder = tmp_path_factory.mktemp("sets")
    text = [{"input_ids": row["input_ids"], "year": 1} for row in documents(120, 70, seed=1)]
    for name, rows in {"chats": documents(1500), "text": text}.items():
        source = write_rows(folder / f"{name}.parquet", rows)
        mlpack.pack(
            source, folder / name, max_length=48, too_long="split", algorithm="lpfhp", seed=1
        )
    return [folder / "chats", folder / "text"]


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)), min_size=2, max_size=4),
    st.integers(1, 17),
)
def test_passes_shares_and_epochs_hold_for_any_sizes_and_weights(sets, chunk):
    sizes, weights = zip(*sets, strict=True)
    order = PackOrder(sizes, weights)
    stream = []
    for epoch in range(3):
        length = order.packs_in(epoch)
        packs = order.packs(5, epoch, 0, length)
        in_chunks = [order.packs(5, epoch, at, at + chunk) for at in range(0, length, chunk)]
        assert np.concatenate(in_chunks).tolist() == packs.tolist()
        stream += packs.tolist()
        counts = np.bincount(order.sources_of(np.array(stream)), minlength=len(sizes))
        assert min(counts // sizes) == epoch + 1
        one_less = np.bincount(order.sources_of(np.array(stream[:-1])), minlength=len(sizes))
        assert min(one_less // sizes) == epoch

    sources = order.sources_of(np.array(stream))
    for source, size in enumerate(sizes):
        own = np.array(stream)[sources == source]
        assert all(len(set(one)) == len(one) for one in np.split(own, range(size, len(own), size)))
        due = np.arange(1, len(stream) + 1) * weights[source] / sum(weights)
        assert abs(np.cumsum(sources == source) - due).max() < len(sizes)


def test_each_set_and_pass_has_an_order_of_its_own():
    order = PackOrder([50, 50], [2, 1])
    packs = order.packs(1, 0, 0, 150)
    passes = [*np.split(packs[packs < 50], 2), packs[packs >= 50] - 50]
    assert len({tuple(one) for one in passes}) == 3
    assert packs.tolist() != order.packs(2, 0, 0, 150).tolist()


def test_the_summary_gives_each_sets_tokens_and_passes(sets, cli):
    arguments = [
        *sets,
        "--weights",
        "0.7,0.3",
        "--ranks",
        2,
        "--packs-per-rank",
        4,
        "-o",
        "run.parquet",
    ]
    summary = cli("order", *arguments, "--json").json
    rows = read_rows("run.parquet")
    text = [row for row in rows if row["source"] == 1]
    share = sum(row["length"] for row in text) / sum(row["length"] for row in rows)
    assert summary["sets"][1]["token_share"] == pytest.approx(share)
    assert summary["sets"][0]["passes"] == 1
    times = Counter((row["sample"], row["offset"]) for row in text).values()
    assert min(times) <= summary["sets"][1]["passes"] <= max(times) == min(times) + 1
    assert "--weights 0.7,0.3" in cli("order", *arguments).out


@pytest.mark.parametrize("weights", ["0.7", "0,0", "1,-1", "a,b", "1,nan", "1,inf", "1,1e-9"])
def test_bad_weights_are_refused(sets, cli, weights):
    result = cli(
        "order", *sets, "--weights", weights, "--ranks", 1, "--packs-per-rank", 1, "-o", "a"
    )
    assert result.code == 2 and "weight" in result.err


def test_sets_of_different_tokenizers_or_one_set_twice_are_refused():
    for name in "ab":
        mlpack.pack(write_rows("in", documents(5)), name, algorithm="lpfhp")
        manifest = json.loads(Path(name, "_manifest.json").read_text())
        manifest["tokenizer"] = {"name": name, "sha256": name, "vocabulary_sha256": name}
        Path(name, "_manifest.json").write_text(json.dumps(manifest))
    for paths, expected in ((["a", "b"], "another vocabulary"), (["a", "./a"], "twice")):
        with pytest.raises(MlpackError, match=expected):
            mlpack.write_order(paths, "run.csv", **STEP)
        with pytest.raises(MlpackError, match=expected):
            PackedDataset(paths)
        with pytest.raises(MlpackError, match=expected):
            mlpack.check(packed=paths)


def loaders(sets, folder=None, **options):
    dataset = PackedDataset(sets)
    samplers = [
        PackSampler(dataset, 2, accumulation=2, seed=3, rank=rank, ranks=2, **options)
        for rank in (0, 1)
    ]
    return [PackLoader(sampler, FlatCollator(), trace=folder) for sampler in samplers]


def test_the_sampler_serves_the_planned_order(sets):
    summary = mlpack.write_order(sets, "plan.parquet", weights=WEIGHTS, epochs=2, seed=3, **STEP)
    for loader in loaders(sets, "run", weights=WEIGHTS):
        for epoch in range(2):
            loader.set_epoch(epoch)
            list(loader)
        assert loader.packs.batch_size == pytest.approx(summary.batch_size)
    names = list(read_rows("plan.parquet")[0])
    tables = [
        np.genfromtxt(path, int, delimiter=",", names=True) for path in Path("run").glob("*.csv")
    ]
    recorded = np.concatenate(tables)[names].tolist()
    assert sorted(recorded) == sorted(tuple(row.values()) for row in read_rows("plan.parquet"))


def test_a_blend_resumes_and_only_with_its_weights(sets):
    loader, _ = loaders(sets, weights=WEIGHTS)
    loader.set_epoch(1)
    steps = loader.steps()
    for _ in range(7):
        next(steps)
    state = json.loads(json.dumps(loader.state_dict()))
    resumed, _ = loaders(sets, weights=[7, 3])
    resumed.load_state_dict(state)
    expected = [batch["input_ids"].tolist() for step in steps for batch in step]
    assert [batch["input_ids"].tolist() for batch in resumed] == expected
    with pytest.raises(MlpackError, match="other sets or `weights`"):
        loaders(sets, weights=[1, 1])[0].load_state_dict(state)


def test_each_sequence_keeps_the_labels_that_it_has_alone(sets):
    both = PackedDataset(sets)
    chats, text = map(PackedDataset, sets)
    indices = [len(chats) + 4, 2, -1, len(chats), 0]
    alone = [FlatCollator()([pack]) for pack in (text[4], chats[2], text[0], chats[0])]
    batch = FlatCollator()(both.__getitems__(indices))
    for name in ("input_ids", "labels", "position_ids"):
        assert batch[name][0].tolist() == [
            value for one in alone for value in one[name][0].tolist()
        ]
    assert batch["packing"].sources[[0, -1]].tolist() == [1, 0]


def test_sets_for_different_tasks_are_refused_by_name(sets):
    mlpack.pack(write_rows("in", [{"input_ids": [5, 6], "label": 1}]), "classes")
    with pytest.raises(MlpackError, match="no label like that of classes"):
        PackedDataset([sets[1], "classes"])
    with pytest.raises(MlpackError, match="Use PackSampler"):
        OnlinePackSampler(PackedDataset(sets), 2)
    with pytest.raises(MlpackError, match="where a path"):
        PackedDataset(read_rows(sets[0]))


def run_of(sets, sources, seed, shuffled=(True, True), restart_every=None):
    """A plain loader, which takes the next pack of each of `sources`. Eight packs are a step."""
    rng = np.random.default_rng(seed)
    stored = [read_rows(path) for path in sets]
    queues = [[], []]
    rows = []
    for place, source in enumerate(sources):
        epoch, within = divmod(place, restart_every or len(sources))
        if not within:
            queues = [[], []]
        if not queues[source]:
            count = len(stored[source])
            queues[source] = list(rng.permutation(count) if shuffled[source] else range(count))
        pack = stored[source][queues[source].pop()]
        offsets = pack.get("piece_offsets", [0] * len(pack["sample_ids"]))
        for sample, offset in zip(pack["sample_ids"], offsets, strict=True):
            when = {"step": place // 8, "epoch": epoch}
            rows.append(when | {"source": int(source), "sample": sample, "offset": offset})
    return write_rows(f"run_{seed}.parquet", rows)


def drawn(count, seed, share=0.3):
    return (np.random.default_rng(seed).random(count) < share).astype(int)


@pytest.mark.parametrize("stop", [{"steps": 90}, {"epochs": 2}])
def test_planned_runs_pass_every_rule(sets, stop):
    for seed in range(3):
        summary = mlpack.write_order(
            sets, f"{seed}.csv", weights=WEIGHTS, seed=seed, **STEP, **stop
        )
    report = mlpack.check(
        "*.csv",
        packed=sets,
        weights=WEIGHTS,
        batch_size=summary.batch_size,
        epochs=stop.get("epochs"),
    )
    assert set(faults(report)) == {("order.planned", "warn")}
    for rule in (
        "coverage.shares",
        "order.blend",
        "coverage.repeated",
        "order.distinct",
    ):
        assert statuses(report, rule) == {"pass"}
    # The noise of a short run may leave that open.
    assert "steps" in stop or statuses(report, "batch.size") == {"pass"}


@pytest.mark.parametrize(
    ("sources", "options"),
    [
        (lambda seed: drawn(1600, seed), {}),
        (lambda seed: drawn(200, seed).repeat(8), {}),
        (lambda seed: drawn(2400, seed), {"restart_every": 1200}),
    ],
    ids=["packs drawn at random", "whole steps drawn", "passes given up with each epoch"],
)
def test_other_honest_loaders_pass(sets, sources, options):
    runs = [run_of(sets, sources(seed), seed, **options) for seed in range(3)]
    assert not faults(mlpack.check(runs, packed=sets, weights=WEIGHTS))


def test_wrong_shares_and_a_mix_that_changes_fail(sets):
    mlpack.write_order(sets, "even.csv", weights=[0.6, 0.4], steps=40, **STEP)
    assert failed(mlpack.check("even.csv", packed=sets, weights=WEIGHTS)) == {"coverage.shares"}
    assert statuses(mlpack.check("even.csv", packed=sets), "coverage.shares") == {"skip"}
    mlpack.write_order(sets, "short.csv", weights=[0.6, 0.4], steps=1, **STEP)
    report = mlpack.check("short.csv", packed=sets, weights=WEIGHTS)
    assert statuses(report, "coverage.shares") == statuses(report, "order.blend") == {"skip"}
    one_then_the_other = run_of(sets, [0] * 560 + [1] * 240, seed=1)
    assert failed(mlpack.check(one_then_the_other, packed=sets, weights=WEIGHTS)) == {"order.blend"}


def test_a_fault_in_one_set_is_laid_at_that_set(sets):
    runs = [run_of(sets, drawn(800, seed), seed, shuffled=(True, False)) for seed in (1, 2)]
    report = mlpack.check(runs, packed=sets, weights=WEIGHTS)
    accused = {each.message.split(": ")[0] for each in report.findings if each.status == "fail"}
    assert accused == {str(sets[1])}

    rows = read_rows(run_of(sets, drawn(400, 1), seed=1))
    again = [row | {"step": 50} for row in rows if (row["step"], row["source"]) == (3, 0)]
    report = mlpack.check(write_rows("again.parquet", rows + again), packed=sets, weights=WEIGHTS)
    assert failed(report) == {"coverage.repeated"}
    assert f"{sets[0]}: epoch 0" in message(report, "coverage.repeated")


def test_source_counts_only_in_a_blend_and_must_fit_it(sets):
    rows = read_rows(run_of(sets, [0] * 80, seed=1))
    write_rows("other.parquet", [row | {"source": "web"} for row in rows])
    assert not failed(mlpack.check("other.parquet", packed=sets[0]))
    for source, expected in (
        ("web", "does not hold numbers"),
        (2, "count from 0"),
        (None, "needs the"),
    ):
        write_rows("other.parquet", [row | {"source": source} for row in rows])
        with pytest.raises(MlpackError, match=expected):
            mlpack.check("other.parquet", packed=sets)
