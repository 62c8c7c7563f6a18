"""What users stored with a release opens, whole, in every later one."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, contents, failed, message, read_rows, served_after, statuses

import mlpack
from mlpack.torch import OnlinePackSampler, PackedDataset, PackLoader, PackSampler

STORED = FIXTURES / "stored_v1"
BERT_FORMATS = ("parquet", "graphcore", "nvidia", "habana")
# The source and the options of each stored output.
JOBS = {name: ("source.parquet", {"max_length": 32, "format": name}) for name in BERT_FORMATS}
JOBS["chats"] = "chats.jsonl", {"max_length": 20, "too_long": "truncate", "per_sequence": ["tags"]}
JOBS["lengths"] = "lengths.csv", {"algorithm": "first-fit"}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("name", BERT_FORMATS)
def test_packed_bert_data_gives_its_source_back(name):
    mlpack.unpack(STORED / name, "back")
    assert read_rows("back") == read_rows(STORED / "source.parquet")
    assert PackedDataset(STORED / name).sequences == 24


def test_truncated_chats_come_back_with_their_mask_and_other_columns():
    mlpack.unpack(STORED / "chats", "back")
    expected = read_lines(STORED / "chats.jsonl")
    for row in expected:
        length = min(sum(row["attention_mask"]), 20)
        for name in ("input_ids", "attention_mask", "labels"):
            row[name] = row[name][:length]
    assert read_rows("back") == expected


@pytest.mark.parametrize("name", JOBS)
def test_packed_data_passes_its_audit(name):
    report = mlpack.audit(STORED / name, source=STORED / JOBS[name][0])
    assert not failed(report)
    assert statuses(report, "pack.content") == statuses(report, "pack.manifest") == {"pass"}


@pytest.mark.parametrize("name", JOBS)
def test_a_finished_output_is_reported_as_done_and_left_alone(name):
    source, options = JOBS[name]
    shutil.copytree(STORED, "stored")
    summary = mlpack.pack(Path("stored", source), Path("stored", name), **options)
    assert (summary.already_done, summary.seed) == (True, 1)
    assert contents(Path("stored", name)) == contents(STORED / name)


@pytest.mark.parametrize("name", JOBS)
def test_a_released_seed_gives_the_released_packs(name):
    source, options = JOBS[name]
    mlpack.pack(STORED / source, "again", seed=1, **options)
    (ids,) = Path().glob("again*/*.parquet")  # Habana's sidecars lie beside its folder
    assert read_rows(ids) == read_rows(STORED / name / ids.name)
    for records in [*Path("again").glob("wiki_*"), *Path("again").glob("strategy_*")]:
        assert records.read_bytes() == (STORED / name / records.name).read_bytes()


@pytest.mark.parametrize("name", ["planned.parquet", "planned.csv", "planned.jsonl"])
def test_a_planned_trace_is_read_whole_and_known_as_a_plan(name):
    report = mlpack.check(STORED / name, packed=STORED / "parquet")
    assert statuses(report, "order.planned") == {"warn"}
    assert statuses(report, "coverage.packs") == {"pass"}
    assert "24 rows" in message(report, "coverage.repeated")


def test_a_released_seed_gives_the_released_order():
    mlpack.write_order(STORED / "parquet", "again.parquet", ranks=2, packs_per_rank=1, seed=1)
    assert read_rows("again.parquet") == read_rows(STORED / "planned.parquet")


def test_a_recorded_trace_is_read_with_a_rule_file_and_can_go_on():
    shutil.copytree(STORED / "recorded", "run")
    report = mlpack.check("run", samples=24, batch_size=5, rules=STORED / "rules.yaml")
    assert statuses(report, "batch.size") == statuses(report, "coverage.missing") == {"pass"}
    with mlpack.TraceRecorder("run", resume_at=6) as recorder:
        recorder.record(6, [3, 1, 4, 5], epoch=1)
    assert "28 rows over 2 epochs" in message(mlpack.check("run"), "coverage.repeated")


def test_a_waiver_file_still_waives():
    report = mlpack.check(STORED / "planned.parquet", waivers=STORED / "waivers.yaml")
    assert [finding.rule for finding in report.findings if finding.waived] == ["order.planned"]


def test_a_state_taken_without_a_loader_resumes():
    sampler = PackSampler(PackedDataset(STORED / "parquet"), 2)
    sampler.load_state_dict(json.loads((STORED / "sampler.json").read_text()))
    planned = {row["pack"] for row in read_rows(STORED / "planned.parquet") if row["step"] == 3}
    assert set(next(iter(sampler))) == planned


@pytest.mark.parametrize("sampler", [PackSampler, OnlinePackSampler])
def test_every_saved_state_resumes_in_the_released_order(sampler):
    steps = read_lines(STORED / f"{sampler.__name__}.jsonl")
    dataset = PackedDataset(STORED / "parquet")
    assert len(steps) >= 12
    for done, step in enumerate(steps, 1):
        loader = PackLoader(
            sampler(dataset, 3), lambda packs: [pack["sample_ids"].tolist() for pack in packs]
        )
        served = served_after(step["state"], loader, epochs=2)
        assert served == [later["served"] for later in steps[done:]]


def test_aligned_packs_give_their_true_sequences_back():
    folder = FIXTURES / "stored_v3"
    mlpack.unpack(folder / "nemo", "back")
    assert read_rows("back", ["input_ids"]) == read_lines(folder / "tokens.jsonl")
    assert not failed(mlpack.audit(folder / "nemo", source=folder / "tokens.jsonl"))


def test_a_changed_course_goes_on_as_it_did():
    folder = FIXTURES / "stored_v3"
    course = json.loads((folder / "changed_course.json").read_text())
    sampler = PackSampler(PackedDataset(folder / "plain"), 2)
    loader = PackLoader(sampler, lambda packs: [pack["sample_ids"].tolist() for pack in packs])
    loader.load_state_dict(course["state"])
    assert course["state"]["version"] == 2
    assert list(loader) == course["served"]
