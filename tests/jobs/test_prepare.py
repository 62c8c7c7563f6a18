"""`prepare` as a job: what it reads and writes, how it resumes, and what `pack` makes of it."""

import csv
import gzip
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from helpers import FIXTURES, contents, read_rows, write_rows
from small_tokenizers import (
    MASK,
    SEP,
    WORDS,
    byte_tokenizer,
    from_hub,
    saved,
    trl_template,
    word_tokenizer,
)

import mlpack
from mlpack import MlpackError
from mlpack.jobs.engine.spill_file import SpillFile
from mlpack.jobs.prepare import cutting, examples, loading, storing, tokenizing
from mlpack.sources.manifest import read_manifest

END = "<|im_end|>"


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    bytewise = saved(byte_tokenizer(), folder / "bytes")
    return {"bert": saved(word_tokenizer(), folder / "words"), "chat": bytewise, "text": bytewise}


@pytest.fixture
def prepare(tokenizers):
    def run(kind, data, output="out", **options):
        options = {"tokenizer": tokenizers[kind], "overwrite": True} | options
        return mlpack.prepare(kind, data, output, **options)

    return run


@pytest.fixture
def in_small_pieces(monkeypatch):
    monkeypatch.setattr(cutting, "_BATCH_BYTES", 8000)
    monkeypatch.setattr(cutting, "_MIN_OWN_BYTES", 1000)
    monkeypatch.setattr(examples, "MAX_CORPUS_TOKENS", 2000)
    monkeypatch.setattr(examples, "_MIN_BUCKET_TOKENS", 1)
    monkeypatch.setattr(storing, "_MIN_SHARD_TOKENS", 20_000)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def write_json(name, rows):
    return write(name, "".join(json.dumps(row) + "\n" for row in rows))


def texts(folder="out"):
    return byte_tokenizer().decode([row["input_ids"] for row in read_rows(folder)])


def wiki(first, stop):
    """Documents of 50 words that count upwards, in sentences of 5."""
    words = [f"w{number}" for number in range(first, stop)]
    sentences = [" ".join(words[start : start + 5]) for start in range(0, len(words), 5)]
    return "".join(f"{line}\n" + "\n" * (place % 10 == 9) for place, line in enumerate(sentences))


def pairs(count):
    return [{"prompt": f"Square {n}.", "completion": "x" * (n % 90 + 1)} for n in range(count)]


def token_sum(folder="out"):
    return sum(sum(row["input_ids"]) for row in read_rows(folder, ["input_ids"]))


# The true figures


@pytest.mark.slow
def test_real_chats_have_their_true_tokens(data, prepare):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    reference = from_hub(name)
    path = data / "chat_and_text" / "messages.jsonl"
    summary = prepare("chat", path, tokenizer=name)
    assert (summary.sequences, summary.tokens, summary.longest) == (100, 72_562, 4_492)
    assert token_sum() == 320_759_171

    marked = trl_template("smollm2_training")
    copy = prepare("chat", path, "copy", tokenizer=saved(reference, "saved"))
    assert copy.tokenizer == summary.tokenizer | {"name": "saved"}
    with_marks = prepare("chat", path, tokenizer="saved", chat_template=marked)
    assert with_marks.tokenizer["sha256"] != summary.tokenizer["sha256"]
    assert with_marks.tokenizer["vocabulary_sha256"] == summary.tokenizer["vocabulary_sha256"]
    expected = reference.apply_chat_template(
        [json.loads(line)["messages"] for line in path.read_bytes().splitlines()],
        chat_template=marked.read_text(),
        return_assistant_tokens_mask=True,
    )
    masks = [[int(label != -100) for label in row["labels"]] for row in read_rows("out")]
    assert masks == expected["assistant_masks"]


@pytest.mark.slow
def test_real_documents_have_their_true_tokens(data, prepare):
    from_hub("openai-community/gpt2")
    summary = prepare("text", data / "chat_and_text/c4.jsonl", tokenizer="openai-community/gpt2")
    assert (summary.sequences, summary.tokens, token_sum()) == (150, 81_509, 389_926_963)

    import datasets
    import trl

    packed = mlpack.pack("out", "packed", max_length=1024, too_long="split")
    theirs = trl.pack_dataset(datasets.Dataset.from_list(read_rows("out")), 1024, "bfd_split")
    assert (packed.tokens, packed.split_sequences, token_sum("packed")) == (81_509, 19, 389_926_963)
    assert packed.packs <= len(theirs)


@pytest.mark.slow
def test_a_tokenizer_that_adds_its_own_end_token_and_has_ties(prepare):
    reference = from_hub("google-t5/t5-small")
    documents = [f"a {mark * count} b" for mark in ".-0" for count in range(1, 40)]
    write_json("in.jsonl", [{"text": text} for text in documents])
    prepare("text", "in.jsonl", tokenizer="google-t5/t5-small")
    assert [row["input_ids"] for row in read_rows("out")] == reference(documents)["input_ids"]


@pytest.mark.slow
def test_real_bert_examples_are_within_the_references_spread(data, prepare):
    name = "google-bert/bert-base-uncased"
    from_hub(name)
    seen = []

    def look_at_tokens(stage, done, total):
        if stage == "pair" and not seen:
            for path in Path("out/.mlpack-work").glob("*/tokens-*/*.spill"):
                seen.extend(SpillFile(path).batches())

    summary = prepare("bert", data / "wiki_text", tokenizer=name, seed=1, progress=look_at_tokens)
    sentences = pa.Table.from_batches(seen)["input_ids"].combine_chunks()
    tokens = sentences.flatten().to_numpy()
    assert (len(sentences), len(tokens), tokens.sum()) == (7_024, 216_014, 1_056_597_902)

    table = pq.read_table("out")
    lengths = np.diff(table["input_ids"].combine_chunks().offsets)
    in_b = np.mean([np.mean(segments) for segments in table["segment_ids"].to_numpy()])
    for ours, mean, spread in [
        (summary.sequences, 6_871, 209),
        (lengths.mean(), 409, 13),
        (np.mean(lengths == 512), 0.652, 0.022),
        (table["next_sentence_labels"].to_numpy().mean(), 0.526, 0.01),
        (summary.supervised_tokens / summary.tokens, 0.1487, 0.0001),
        (1 - in_b, 0.512, 0.004),
    ]:
        assert ours == pytest.approx(mean, abs=2 * spread)


def test_tool_calls_stay_text_under_a_template_that_knows_none(prepare):
    call = '{"name": "add", "arguments": {"a": 1}}'
    turns = [("human", "Add."), ("function_call", call), ("observation", "2"), ("gpt", "Two.")]
    row = {"conversations": [{"from": role, "value": value} for role, value in turns]}
    Path("in.jsonl").write_text(json.dumps(row))
    assert "knows no tool calls" in prepare("chat", "in.jsonl").notes[-1]
    assert all(value in texts()[0] for _, value in turns)


def test_real_alpaca_sharegpt_and_preferences(data, prepare):
    folder = data / "chat_and_text"
    assert prepare("chat", folder / "alpaca.json").sequences == 150
    tools = folder / "sharegpt_tools.json"
    with pytest.raises(MlpackError, match="leaves out 'tools'"):
        prepare("chat", tools)
    assert "knows no tool calls" in prepare("chat", tools, ignore="tools").notes[-1]
    for row, text in zip(json.loads(tools.read_text()), texts(), strict=True):
        assert all(turn["value"] in text for turn in row["conversations"])
    summary = prepare("chat", tools, chat_template=trl_template("qwen2_5"))
    assert (summary.sequences, summary.notes) == (60, [])
    calls = tools.read_text().count('"from": "function_call"')
    assert sum(text.count("assistant\n<tool_call>") for text in texts()) == calls
    with pytest.raises(MlpackError, match="preference pair"):
        prepare("chat", folder / "preference_pairs.json")


# Reading

DOCUMENTS = ['One, "two".\n  Three', "Größe; 四"]
CSV = 'id,Text\n1,"One, ""two"".\n  Three"\n\n2,Größe; 四\n'
TEXT_FILES = {
    "in.txt": "\n" + "\n \n\n".join(DOCUMENTS),
    "windows.txt": "\n\n".join(DOCUMENTS).replace("\n", "\r\n").encode("utf-16"),
    "in.txt.gz": gzip.compress("\n\n".join(DOCUMENTS).encode("utf-8-sig")),
    "in.csv": CSV,
    "titled.csv": "Export of today\n\n" + CSV.replace('"\n', '"\r\n'),
    "spaced.csv": CSV.replace("id,", "id, ").replace("1,", "1, ").replace("2,", "2, "),
    "in.json": json.dumps([{"text": text} for text in DOCUMENTS], indent=1),
    "in.jsonl": "\n\n".join(json.dumps({"text": text + END}) for text in [*DOCUMENTS, " "]),
}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_each_document_ends_with_one_end_token(name, prepare):
    summary = prepare("text", write(name, TEXT_FILES[name]))
    assert texts() == [text + END for text in DOCUMENTS]
    assert summary.dropped_empty == (name == "in.jsonl")


def test_any_column_of_parquet_arrow_or_csv(prepare):
    table = pa.table({"text": [1, 2], "body": pa.array(DOCUMENTS).dictionary_encode()})
    pq.write_table(table, "in.parquet")
    with pa.ipc.new_stream("in.arrow", table.schema) as writer:
        writer.write_table(table)
    for name in ("in.parquet", "in.arrow", write("export", CSV.replace("Text", "body"))):
        prepare("text", name, column="body")
        assert texts() == [text + END for text in DOCUMENTS]


@pytest.mark.parametrize(
    ("document", "expected"), [("line", ["a", " b", "c", "d"]), ("file", ["a\n b\n\nc", "d"])]
)
def test_what_a_document_is_in_a_folder(document, expected, prepare):
    write("in/2.txt", "a\n b\n\nc\n\n")
    write("in/10.txt", "d")
    write("in/README.md", "About.")
    write("in/stats.json", '{"rows": 2}')
    summary = prepare("text", "in", document=document)
    assert texts() == [text + END for text in expected]
    assert summary.passed_over == ["README.md", "stats.json"]


def test_splits_are_not_mixed(prepare):
    write("in/train.txt", "a")
    write("in/test.txt", "b")
    with pytest.raises(MlpackError, match="several splits"):
        prepare("text", "in")
    assert [prepare("text", "in", split=split).sequences for split in ("train", "all")] == [1, 2]


def test_tool_arguments_reach_the_template_as_they_were_written(prepare):
    def chat(arguments):
        call = {"function": {"name": "f", "arguments": arguments}}
        answer = {"role": "assistant", "content": "", "tool_calls": [call]}
        return {"messages": [{"role": "user", "content": "Go."}, answer]}

    many = {f"key{number}": 1 for number in range(1100)}
    written = [{"b": 1, "a": None}, {"a": "2024-01-02", "b": [2**70, 1.0]}, many]
    template = trl_template("qwen2_5")
    prepare("chat", write_json("in.jsonl", map(chat, written)), chat_template=template)
    assert all(json.dumps(each) in text for each, text in zip(written, texts(), strict=True))

    written = [{"a": 1}, {"b": "x"}]
    prepare("chat", write_rows("in.parquet", list(map(chat, written))), chat_template=template)
    assert all(json.dumps(each) in text for each, text in zip(written, texts(), strict=True))


@pytest.mark.parametrize(
    ("kind", "name", "content", "message"),
    [
        ("text", "in.txt", b"a\n\nb\xff\n", "line 3: the text is not UTF-8"),
        ("text", "in.txt", b"a\0\0\0\1", "not plain text"),
        ("text", "in.txt", "\n\n", "holds no text"),
        ("text", "in.jsonl", '{"text": "a"}\n\n{"body": "b"}', "line 3: the row has no 'text'"),
        ("text", "in.jsonl", '{"text": "a"}\n{"text": "b', "line 2: not valid JSON"),
        ("text", "in.jsonl", '{"text": "\\ud800"}', "line 1: .* surrogate"),
        ("text", "in.json", '[{"text": "{"},\n\n{"text": 1}]', r"line 3 \(object 2\): 'text' is"),
        ("text", "in.csv", 'text,id\n"a\nb",1\nc,d,2\n', "line 4: the header has 2 cells"),
        ("text", "in.csv", 'text\na\n"b\nc\n', "line 3: not valid CSV"),
        ("chat", "in.jsonl", '{"prompt": "a", "completion": null}', "no targets"),
        ("chat", "in.jsonl", '{"instruction": "a", "output": ""}', "no targets"),
        ("bert", "in.jsonl", '{"text": "a"}', "made from plain text"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(kind, name, content, message, prepare):
    with pytest.raises(MlpackError, match=f"{name}.*{message}"):
        prepare(kind, write(name, content))
    assert not Path("out").exists()


# Tokenizers


def test_stored_truncation_and_padding_cut_nothing(prepare):
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.enable_truncation(4)
    tokenizer.backend_tokenizer.enable_padding(length=50)
    saved(tokenizer, "cutting")
    assert json.loads(Path("cutting/tokenizer.json").read_text())["truncation"]
    prepare("text", write("in.txt", "abcdefgh"), tokenizer="cutting")
    assert texts() == [f"abcdefgh{END}"]


def test_a_remembered_tokenizer_is_built_again_once_its_files_change(prepare, monkeypatch):
    write("in.txt", "a")
    first = prepare("text", "in.txt", tokenizer=saved(byte_tokenizer(), "own"))
    with monkeypatch.context() as patch:
        patch.delattr(loading, "_build")
        assert prepare("text", "in.txt", tokenizer="own") == first
    saved(byte_tokenizer(eos_token="<stop>"), "own")
    with pytest.raises(MlpackError, match="the tokenizer or its chat template was another"):
        prepare("text", "in.txt", tokenizer="own", overwrite=False)


def test_a_tokenizer_that_cannot_serve_says_why(prepare, tokenizers, monkeypatch):
    write("in.txt", "w5")
    write_json("in.jsonl", pairs(1))
    write("coded/tokenizer_config.json", '{"auto_map": {"AutoTokenizer": ["own.Own", null]}}')
    write("coded/own.py", "open('ran', 'w')")
    write("bare/config.json", '{"model_type": "gpt2"}')
    for kind, tokenizer, message in [
        ("chat", tokenizers["bert"], "no chat template"),
        ("text", tokenizers["bert"], "no end token"),
        ("bert", tokenizers["text"], r"no \[MASK\]"),
        ("text", "./absent", "no such folder"),
        ("text", "coded", "never runs"),
        ("text", "bare", "no vocabulary"),
    ]:
        with pytest.raises(MlpackError, match=message):
            prepare(kind, "in.jsonl" if kind == "chat" else "in.txt", tokenizer=tokenizer)
    assert not Path("ran").exists()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MlpackError, match=r"Hugging Face Hub.*Check the name, the network"):
        prepare("text", "in.txt", tokenizer="no-one/nothing")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(MlpackError, match="the extra `text`"):
        prepare("text", "in.txt")


# The job


def test_the_command_shows_one_chat_and_counts_those_without_an_answer(cli, tokenizers):
    rows = [{"prompt": "a", "completion": None}, {"prompt": "b\x1b[2J", "completion": "c\nd"}]
    command = ["prepare", "chat", write_json("in.jsonl", rows), "--tokenizer", tokenizers["chat"]]
    shown = cli(*command, "-o", "out").out
    assert "b\\x1b[2J" in shown
    assert f"train | c\\nd{END}\n" in shown
    assert "no answer were kept: 1 of 2 rows, the first at in.jsonl, line 1" in shown
    again = cli(*command, "-o", "out", "--json").json
    expected = {"sequences": 2, "supervised_tokens": 4, "without_answer": 1, "already_done": True}
    assert expected.items() <= again.items()
    assert "--train-on was assistant" in cli(*command, "-o", "out", "--train-on", "all").err
    assert "--dupe-factor is for bert" in cli(*command, "-o", "out", "--dupe-factor", 2).err


def interrupt_at(wanted):
    def progress(stage, done, total):
        if stage == wanted and done >= total / 2:
            raise KeyboardInterrupt

    return progress


@pytest.mark.slow
@pytest.mark.usefixtures("in_small_pieces")
def test_a_job_resumed_at_every_stage_over_damaged_work_writes_the_same_bytes(prepare):
    write("in.txt", wiki(5, WORDS))
    settings = {"max_length": 32, "dupe_factor": 12, "overwrite": False}
    for stage in ("read", "tokenize", "pair", "mask", "store"):
        with pytest.raises(KeyboardInterrupt):
            prepare("bert", "in.txt", progress=interrupt_at(stage), workers=1, **settings)
    with pytest.raises(MlpackError, match="unfinished"):
        mlpack.pack("out")
    for pattern in ("*/text-/*", "*/tokens-/*", "*/examples-/*", "staged/*"):
        path = min(Path("out/.mlpack-work").glob(pattern))
        path.write_bytes(path.read_bytes()[:-9])
    seed = prepare("bert", "in.txt", **settings).seed
    prepare("bert", "in.txt", "unbroken", seed=seed, workers=2, memory="1GB", **settings)
    assert contents("out") == contents("unbroken")
    assert len(contents("out")) > 3


@pytest.mark.slow
@pytest.mark.usefixtures("in_small_pieces")
def test_threads_processes_and_dask_write_the_same_bytes(prepare, monkeypatch):
    from distributed import LocalCluster

    write_json("chat", pairs(400))
    write("bert", wiki(5, WORDS))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **local) as cluster:
        for kind in ("bert", "chat"):
            prepare(kind, kind, seed=1, workers=1)
            prepare(kind, kind, "dask", seed=1, scheduler=cluster.scheduler_address)
            assert contents("dask") == contents("out")
    monkeypatch.setattr(tokenizing, "_MIN_BYTES_FOR_PROCESSES", 1)
    prepare("chat", "chat", "processes", workers=2)
    assert contents("processes") == contents("out")
    with pytest.raises(MlpackError, match="line 401: the row has no 'text'"):
        prepare("text", write_json("bad", [{"text": "a"}] * 400 + [{}]), workers=1)


@pytest.mark.slow
@pytest.mark.usefixtures("in_small_pieces")
def test_bert_pairs_within_each_file_and_shuffles_all(prepare):
    write("in/a.txt", wiki(100, 1100))
    write("in/b.txt", wiki(2000, 3000) + "[SEP] [MASK]\n")
    prepare("bert", "in", max_length=32, seed=1)
    is_of_b = []
    for row in read_rows("out"):
        tokens = np.array(row["input_ids"])
        tokens[row["masked_lm_positions"]] = row["masked_lm_ids"]
        assert (np.count_nonzero(tokens == SEP), np.count_nonzero(tokens == MASK)) == (2, 0)
        is_of_b += set(tokens[tokens >= 100] >= 2000)
        assert len(set(tokens[tokens >= 100] >= 2000)) <= 1
    assert np.mean(np.diff(is_of_b)) == pytest.approx(0.5, abs=0.05)


# Packing what was prepared


@pytest.mark.slow
@pytest.mark.parametrize("format", ["nvidia", "graphcore", "habana"])
def test_bert_is_packed_to_its_prepared_limits(format, prepare):
    write("in.txt", wiki(5, 505))
    prepared = prepare("bert", "in.txt", "wiki_512", max_length=200, max_masked=40, seed=1)
    assert prepared.longest < 200
    summary = mlpack.pack("wiki_512", "packed", format=format, algorithm="lpfhp")
    assert (summary.generated, summary.tokens) == (False, prepared.tokens)
    manifest = read_manifest(Path("packed"))
    assert (manifest.max_length, manifest.masked_slots) == (200, 40)
    assert mlpack.audit("packed", source="wiki_512").verdict == "pass"


@pytest.mark.usefixtures("in_small_pieces")
def test_pack_carries_the_tokenizer_and_holds_shards_to_the_manifest(prepare):
    prepared = prepare("chat", write_json("in.jsonl", pairs(400)))
    first, second = sorted(Path("out").glob("*.parquet"))
    for given in ("out", "out/*.parquet", first):
        mlpack.pack(given, "packed", algorithm="lpfhp", overwrite=True)
        assert vars(read_manifest(Path("packed")).tokenizer) == prepared.tokenizer

    for damage, message in [
        (lambda copy: (copy / first.name).unlink(), "in the manifest, but missing"),
        (lambda copy: shutil.copy(second, copy / first.name), "does not match"),
        (lambda copy: shutil.copy(second, copy / "more.parquet"), "not in the manifest"),
        (lambda copy: (copy / "_manifest.json").unlink(), "unfinished"),
    ]:
        shutil.rmtree("copy", ignore_errors=True)
        damage(Path(shutil.copytree("out", "copy")))
        with pytest.raises(MlpackError, match=message):
            mlpack.pack("copy")


def test_data_from_two_tokenizers_is_not_packed_together(prepare):
    prepare("text", write("in.txt", "a"), "both/a")
    prepare("text", "in.txt", "both/b", tokenizer=saved(byte_tokenizer(eos_token="<s>"), "other"))
    with pytest.raises(MlpackError, match="different tokenizers"):
        mlpack.pack("both")


def test_prepared_and_packed_folders_are_not_taken_for_each_other(cli, prepare):
    from mlpack.torch import PackedDataset

    prepare("text", write("in.txt", "a"))
    for command in (["audit"], ["order", "--ranks", 1, "--packs-per-rank", 1, "-o", "run.csv"]):
        assert "Run `mlpack pack` first" in cli(*command, "out").err
    with pytest.raises(MlpackError, match="Run `mlpack pack` first"):
        PackedDataset("out")
    mlpack.pack("out", "packed", algorithm="lpfhp")
    with pytest.raises(MlpackError, match="holds packed data, but another command"):
        prepare("text", "in.txt", "packed", overwrite=False)
    with pytest.raises(MlpackError, match="holds prepared data, but another command"):
        mlpack.pack(write_rows("rows.parquet", [{"input_ids": [1]}]), "out")


def test_stored_prepared_data_still_opens():
    summary = mlpack.pack(FIXTURES / "prepared_v1" / "chat", "chat", algorithm="lpfhp")
    assert (summary.sequences, summary.supervised_tokens) == (12, sum(range(2, 14)))
    assert read_manifest(Path("chat")).tokenizer.name == "generated_bytes"
    mlpack.pack(FIXTURES / "prepared_v1" / "bert", "bert", algorithm="lpfhp")
    manifest = read_manifest(Path("bert"))
    assert (manifest.bert, manifest.max_length, manifest.masked_slots) == (True, 128, 20)


def save_table(name, rows):
    if name.endswith(".jsonl"):
        return write_json(name, rows)
    table = pa.Table.from_pylist(rows)
    (pq.write_table if name.endswith(".parquet") else pyarrow.csv.write_csv)(table, name)
    return name


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet", "in.csv"])
@pytest.mark.parametrize(
    ("key", "value"),
    [("label", False), ("is_bad", 1), ("sampleWeight", 0.5), ("image", "a.png"), ("context", "c")],
)
def test_a_column_that_matters_stops_the_job_in_any_format(prepare, name, key, value):
    save_table(name, [{"prompt": "a", "completion": "b", "views": 7, key: value}])
    with pytest.raises(MlpackError, match=f"'{key}'.*ignore"):
        prepare("chat", name)
    assert set(prepare("chat", name, ignore=[key]).other_columns) == {"views", key}


def test_the_summary_lists_the_columns_that_only_describe_a_row(cli, tokenizers):
    write_json("in.jsonl", [{"prompt": "a", "completion": "b", "id": 1, "topic": "tides"}])
    shown = cli("prepare", "chat", "in.jsonl", "--tokenizer", tokenizers["chat"]).out
    assert "id, topic" in shown


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("".join(f"{n}\n" for n in range(30)), "line", list(map(str, range(30)))),
        (f"a\n\nb\n{END}\nc{END}d", "end-token", ["a\n\nb", "c", "d"]),
    ],
)
def test_text_that_may_not_be_in_paragraphs_needs_its_unit_named(prepare, text, unit, expected):
    with pytest.raises(MlpackError, match=f'document="{unit}"'):
        prepare("text", write("in.txt", text))
    prepare("text", "in.txt", document=unit)
    assert texts() == [each + END for each in expected]


@pytest.mark.parametrize("gap", ["\n\n", "\n"], ids=["lone sentences", "one document"])
def test_bert_text_that_gives_no_true_or_no_random_pairs_is_refused(prepare, gap):
    write("in.txt", gap.join(f"w{number} w{number}" for number in range(10, 90)))
    with pytest.raises(MlpackError, match='document="file"'):
        prepare("bert", "in.txt")
    prepare("bert", "in.txt", document="file", max_length=16, seed=1)
    assert {row["next_sentence_labels"] for row in read_rows("out")} == {0, 1}


CELLS = ["text", "a,b;c\td", 'say "hi"', "one\r\n\r\ntext\r\ntwo", " lead", "007", "NULL", '"']


@pytest.mark.usefixtures("in_small_pieces")
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_valid_csv_is_never_changed(prepare, delimiter):
    cells = np.random.default_rng(0).choice(CELLS, 3000).tolist()
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(cells)])
    limit = csv.field_size_limit()
    prepare("text", "in.csv")
    assert texts() == [cell + END for cell in cells]
    assert csv.field_size_limit() == limit


def test_a_stray_quote_swallows_no_rows_of_a_tsv(prepare):
    write("stray.tsv", 'id\ttext\n1\t"I said\n2\tsecond\n3\the is 6 ft 2"\n')
    with pytest.raises(MlpackError, match=r"line 2: this is ambiguous"):
        prepare("text", "stray.tsv")
    prepare("text", write("quoted.tsv", 'id\ttext\n1\t"one\ntwo"\n'))
    assert texts() == [f"one\ntwo{END}"]


def test_prose_may_start_with_an_object(prepare):
    prepare("text", write("notes.txt", '{"a": 1} is an example.\n'))
    assert texts() == [f'{{"a": 1}} is an example.{END}']


# Data and tokenizers in memory


@pytest.mark.slow
def test_a_list_a_table_and_a_dataset_give_what_the_file_gives(prepare):
    from datasets import Dataset

    rows = pairs(50)
    prepare("chat", write_json("in.jsonl", rows), "file")
    reversed_twice = Dataset.from_list(rows[::-1]).select(range(49, -1, -1))
    for data in (rows, pa.Table.from_pylist(rows), reversed_twice):
        prepare("chat", data, tokenizer=byte_tokenizer())
        assert read_rows("out") == read_rows("file")
        assert prepare("chat", data, tokenizer=byte_tokenizer(), overwrite=False).already_done
    with pytest.raises(MlpackError, match="source has changed"):
        prepare("chat", reversed_twice.shuffle(seed=1), overwrite=False)


def test_the_items_of_a_list_may_be_texts_chats_or_lines(prepare):
    prepare("text", DOCUMENTS)
    assert texts() == [text + END for text in DOCUMENTS]
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert prepare("chat", [chat]).supervised_tokens == 2

    prepare("bert", write("in.txt", wiki(5, 505)), "file", seed=1)
    for rows in (wiki(5, 505).splitlines(), wiki(5, 505).split("\n\n")):
        prepare("bert", rows, seed=1)
        assert read_rows("out") == read_rows("file")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "holds no text"),
        (["a", {"body": "b"}], {}, "the dataset, row 1: the row has no 'text'"),
        (["a", object()], {}, "row 1: .*holds a object"),
        ({"train": ["a"]}, {}, "this is a dict.*one split"),
        ([__file__], {}, "a list of files"),
        (["a"], {"split": "train"}, "`split` is for files"),
        (["a"], {"output": None}, "Give `output`"),
        (["a"], {"tokenizer": 7}, "int is no tokenizer"),
    ],
)
def test_what_cannot_be_prepared_from_memory_says_why(prepare, data, options, message):
    with pytest.raises(MlpackError, match=message):
        prepare("text", data, **options)
    assert not Path("out").exists()


def test_the_output_is_named_after_the_data(prepare):
    assert (
        prepare("text", write("books.txt.gz", gzip.compress(b"a")), None).output == "books_prepared"
    )
