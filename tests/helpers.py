import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import mlpack
from mlpack.formats.containers.generated import bert_examples, wikipedia_lengths
from mlpack.sequences.columns.layout import BERT_COLUMNS

ROOT = Path(__file__).resolve().parent.parent
DATA, FIXTURES = ROOT.parent / "shared" / "data", ROOT / "fixtures"


def bert_rows(count, seed=0, longest=None):
    rng = np.random.default_rng(seed)
    return bert_examples(
        rng.integers(5, longest + 1, count) if longest else wikipedia_lengths(count, rng), rng
    ).to_pylist()


def padded(row, width=512, slots=76):
    """A BERT example as MLPerf's records hold it."""
    counts = {"input_mask": len(row["input_ids"]), "masked_lm_weights": len(row["masked_lm_ids"])}
    row = row | {
        "input_mask": [1] * counts["input_mask"],
        "masked_lm_weights": [1.0] * counts["masked_lm_weights"],
    }
    labels = {"next_sentence_labels": [row.pop("next_sentence_labels")]}
    widths = {name: slots if name.startswith("masked") else width for name in row}
    return {
        name: values + [0 * values[0]] * (widths[name] - len(values))
        for name, values in row.items()
    } | labels


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def read_rows(path, columns=None):
    return pq.read_table(path, columns=columns and list(columns)).to_pylist()


def as_multiset(rows):
    return sorted(repr([row[name] for name in BERT_COLUMNS]) for row in rows)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def write_trace(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def statuses(report, rule):
    """The rule must have run. To show that it did not, use `rules_of`."""
    found = {finding.status for finding in report.findings if finding.rule == rule}
    assert found, f"{rule} gave no result"
    return found


def rules_of(report):
    return {finding.rule for finding in report.findings}


def failed(report):
    return {finding.rule for finding in report.findings if finding.status == "fail"}


def message(report, rule):
    return " ".join(finding.message for finding in report.findings if finding.rule == rule)


def faults(report):
    """The rule and the status of each finding that fails or warns."""
    return [(each.rule, each.status) for each in report.findings if each.status in ("fail", "warn")]


def event(key, value, time_ms, **metadata):
    """An MLLOG line."""
    metadata = {"file": "train.py", "lineno": 1} | metadata
    fields = {"time_ms": time_ms, "key": key, "value": value, "metadata": metadata}
    return f":::MLLOG {json.dumps(fields)}\n"


def round_trip(source, **options):
    mlpack.pack(source, "packed", overwrite=True, **options)
    mlpack.unpack("packed", "back", overwrite=True)
    return read_rows("back")


def documents(count, longest=40, seed=0):
    """Generated rows for a causal model, whose first third is a prompt."""
    rng = np.random.default_rng(seed)
    rows = []
    for number, length in enumerate(rng.integers(2, longest + 1, count).tolist()):
        tokens = rng.integers(3, 100, length).tolist()
        prompt = length // 3
        labels = [-100] * prompt + tokens[prompt:]
        rows.append({"input_ids": tokens, "labels": labels, "title": f"generated {number}"})
    return rows


def rewrite(path, change):
    """Apply `change` to the list of a Parquet file's rows."""
    table = pq.read_table(path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def served_after(state, loader, epochs):
    """The batches that are left, from a saved state to the end of the run."""
    loader.load_state_dict(state)
    served = []
    for epoch in range(state["epoch"], epochs):
        loader.set_epoch(epoch)
        served += loader
    return served
