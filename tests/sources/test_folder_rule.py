"""One rule chooses the data, for commands that read tokens and for those that read text."""

import gzip
import json
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import documents
from small_tokenizers import byte_tokenizer, saved
from stored_files import json_lines, parquet_bytes

import mlpack
from mlpack import MlpackError

BINARY = b"\x89\0\1 no format"


def folder(*names):
    """Each name gets rows of its own that both commands read, unless it comes with its content."""
    numbers = count(1)
    for each in names:
        name, content = each if isinstance(each, tuple) else (each, None)
        rows = [{"input_ids": [next(numbers)], "text": "generated"}] * 20
        if content is None:
            is_parquet = name.endswith(".parquet")
            content = parquet_bytes(pa.Table.from_pylist(rows)) if is_parquet else json_lines(rows)
        path = Path("in", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return saved(byte_tokenizer(), tmp_path_factory.mktemp("rule") / "bytes")


def names_read(summary):
    return [file["name"] for file in summary.files_read]


@pytest.fixture
def prepare(tokenizer):
    def run(data="in", **options):
        return mlpack.prepare("text", data, "out", tokenizer=tokenizer, overwrite=True, **options)

    return run


@pytest.fixture(params=["pack", "prepare"])
def read(request, prepare):
    def pack(data="in", **options):
        return mlpack.pack(data, "out", overwrite=True, algorithm="lpfhp", **options)

    return pack if request.param == "pack" else prepare


def test_what_is_no_data_is_passed_over_and_listed(read):
    strays = {
        "AUTHORS": b"Generated\n",
        "CITATION.cff": b"title: Rows\n",
        "Dockerfile": b"FROM scratch\n",
        "README.md": b'{"input_ids": [1], "text": "a quoted row"}\n',
        "archive.zip": BINARY,
        "figures/plot_1.jpg": BINARY,
        "model.safetensors": BINARY,
        "part-0.jsonl.sha256": b"abc\n",
        "part-1.log": b"done\n",
        "run.out": json.dumps({"loss": 1}).encode(),
        "stats.csv": b"rows,bytes\n1,2\n",
        "unheard.of": BINARY,
    }
    folder("part-0.jsonl", "part-1.jsonl", *strays.items())
    Path("in/logo.png").symlink_to("nowhere")
    summary = read()
    assert names_read(summary) == ["part-0.jsonl", "part-1.jsonl"]
    assert sorted(summary.passed_over) == sorted([*strays, "logo.png"])


@pytest.mark.parametrize(
    "name",
    [
        "part-2.jsonl",
        "other.jsonl",
        "other.PARQUET",
        "other.jsonl.lz4",
        "other.parquet.crdownload",
        "part-2.pkl",
        "shard-0-of-1",
    ],
)
def test_what_is_named_like_a_shard_and_cannot_be_read_is_refused(read, name):
    folder("part-0.jsonl", "part-1.jsonl", (name, BINARY))
    with pytest.raises(MlpackError, match=name):
        read()


@pytest.mark.parametrize("name", ["b.parquet", "french"])
def test_a_broken_link_that_may_have_led_to_data_is_refused(read, name):
    folder("a.parquet")
    Path("in", name).symlink_to("nowhere")
    with pytest.raises(MlpackError, match=f"{name}.*broken link"):
        read()


@pytest.mark.parametrize(
    ("names", "taken"),
    [
        (["a.txt", "local.env", "Makefile", "setup.cfg", "requirements.txt"], [0]),
        (["LICENSE.txt", "license_2019.txt", "notice_board.txt"], [1, 2]),
        (["AA/wiki_00", "AA/wiki_extra", "NOTES", "x.ini"], [0, 1]),
        (["a.raw", "b.raw", "Makefile"], [0, 1]),
    ],
)
def test_plain_text_is_data_by_its_name(prepare, names, taken):
    folder(*((name, name.encode()) for name in names))
    assert names_read(prepare()) == [names[place] for place in taken]


def test_plain_text_that_is_in_doubt_is_refused_until_a_pattern_says(prepare):
    folder(("corpus.en", b"one " * 20_000), ("corpus.de", b"eins"), ("guide.md", b"# One"))
    with pytest.raises(MlpackError, match=r"no data here.*give that pattern"):
        prepare()
    folder(("notes.txt", b"Generated."))
    with pytest.raises(MlpackError, match=r"corpus\.en.*larger than all"):
        prepare()
    assert [names_read(prepare(f"in/*.{end}")) for end in ("de", "md")] == [
        ["corpus.de"],
        ["guide.md"],
    ]


@pytest.mark.parametrize(
    "copy", ["a.jsonl.gz", "a.parquet", "a.jsonl.bak", "a.jsonl~", "a.BAK.jsonl"]
)
def test_the_same_name_in_another_form_is_a_copy(read, copy):
    folder("a.jsonl", copy)
    with pytest.raises(MlpackError, match="named like a copy"):
        read()


@pytest.mark.parametrize("copy", ["a-0 (1).jsonl", "old/a-0.jsonl", "b.jsonl.gz", "a-1.jsonl"])
def test_the_same_bytes_under_any_name_are_a_copy(read, copy):
    folder("a-0.jsonl")
    folder((copy, Path("in/a-0.jsonl").read_bytes()))
    with pytest.raises(MlpackError, match=r"is a copy of.*`files_as_is=True`"):
        read()
    assert read(files_as_is=True).sequences == 40


def test_files_that_are_alike_by_chance_are_no_copies(read):
    empty = pa.table({"input_ids": [[1]], "text": ["a"]}).slice(0, 0)
    long_row = json_lines([{"input_ids": [1] * 40_000, "text": "a"}])
    line = json_lines([{"input_ids": [2], "text": "b"}])
    folder(*((f"empty-{number}.parquet", parquet_bytes(empty)) for number in range(2)))
    folder(("one-0.jsonl", line), ("one-1.jsonl", line))
    folder(("a.jsonl", long_row), ("b.jsonl", long_row + line))
    assert read().sequences == 5


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("training.jsonl", "testing.jsonl"),
        ("trainset.jsonl", "devset.jsonl"),
        ("sftTrain.jsonl", "sftValid.jsonl"),
        ("train.jsonl", "anything.jsonl"),
        ("rows.jsonl", "held_out.jsonl"),
        ("rows.jsonl", "devel.jsonl"),
        ("train_test_split/train.jsonl", "train_test_split/test.jsonl"),
        ("eval/train_0.jsonl", "train/test_0.jsonl"),
        ("eval_suite/train/0.jsonl", "training_mix/test/0.jsonl"),
    ],
)
def test_splits_are_told_apart(read, train, other):
    folder(train, other)
    with pytest.raises(MlpackError, match="several splits"):
        read()
    assert names_read(read(split="train")) == [train]
    assert len(names_read(read(split="all"))) == 2


def test_a_split_inside_a_word_is_none(read):
    folder("latest.jsonl", "pretrain.jsonl", "devices.jsonl", "values.jsonl")
    assert len(names_read(read(split="train"))) == 4


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["a-00000-of-00003", "a-00002-of-00003"], 1),
        (["a-0-of-3", "a-1-of-3"], 2),
        (["a_2_of_3", "a_3_of_3"], 1),
        (["part-00000", "part-00001", "part-00003"], 2),
        (["v2_1", "v2_3"], 2),
        (["x_1of4", "x_2of4", "x_4of4"], 3),
        (["part-00000-ab12", "part-00001-1234", "part-00003-77de"], 2),
        (["000_0", "000_1", "000_2", "001_0", "001_2"], 1),
        (["shard_0/rows", "shard_1/rows", "shard_3/rows"], 2),
    ],
)
def test_a_gap_stops_the_job_unless_it_is_meant(read, names, missing):
    folder(*(f"{name}.jsonl" for name in names))
    for data in ("in", "in/**/*.jsonl"):
        with pytest.raises(MlpackError, match=f"missing are {missing}.*`files_as_is=True`"):
            read(data)
    assert f"missing are {missing}" in read(files_as_is=True).notes[0]
    assert read(f"in/{names[0]}.jsonl").sequences == 20


def test_years_ids_and_mixed_compression_are_no_gaps(read):
    names = ["news_2019", "news_2021", "doc_1", "doc_2", "doc_70", "r0_p0", "r1_p1", "r2_p0"]
    names += ["1k", "2k", "4k", "left/x-0-of-2", "right/x-1-of-2"]
    folder(*(f"{name}.jsonl" for name in names), "a-0-of-2.jsonl", "a-1-of-2.jsonl.gz")
    assert read().notes == []


def test_the_partitions_of_a_table_and_other_splits_make_no_gaps(read):
    folder("k=a/part-0.jsonl", "k=a/part-2.jsonl", "k=b/part-1.jsonl")
    folder("test-0-of-2.jsonl", ("test-1-of-2.jsonl", b""))
    assert read(split="train").sequences == 60


def test_declared_splits_count_at_any_depth_and_so_does_a_bare_folder_name(read):
    declared = json.dumps({"splits": ["sft", "probe"]}).encode()
    folder("v1/sft/a.jsonl", "v1/probe/a.jsonl", ("v1/dataset_dict.json", declared), "test/b.jsonl")
    assert names_read(read(split="sft")) == ["v1/sft/a.jsonl"]
    with pytest.raises(MlpackError, match="no split 'train'"):
        read("in/test", split="train")


def test_an_audit_takes_a_gap_only_where_someone_said_that_it_is_meant(cli):
    folder(
        *((f"a-{number}-of-3.jsonl", json_lines(documents(60, seed=number))) for number in (0, 2))
    )
    assert cli("pack", "in", "-o", "out", "--shards", 3, "--files-as-is").code == 0
    assert cli("audit", "out", "--source", "in").code == 0
    for command in (["audit"], ["unpack", "-o", "back"], ["check", "--packed"]):
        assert "--files-as-is" in cli(*command, "out/part-0000[02].parquet").err
    assert cli("audit", "out/*.parquet", "--source", "in").code == 2
    assert cli("audit", "out/*.parquet", "--source", "in", "--files-as-is").code == 0


def test_a_spill_folder_inside_the_input_is_no_data(read):
    def interrupt(stage, done, total):
        if stage in ("write", "store"):
            raise KeyboardInterrupt

    folder("a.jsonl")
    with pytest.raises(KeyboardInterrupt):
        read(spill_dir="in/spill", memory="1kB", progress=interrupt)
    assert any(Path("in/spill").rglob("*.spill"))
    summary = read(spill_dir="in/spill")
    assert (names_read(summary), summary.passed_over) == (["a.jsonl"], [])
