"""A file of reference convergence points, in the official tables' form, to use in their place."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mlpack.checks.submission.logs.events import as_number
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.reference_points import Reference, lengths_of, reference_from
from mlpack.common.errors import MlpackError, brief
from mlpack.storage import read_small

_MAX_BYTES = 1 << 20  # the official tables are under 20 kB
_REMEDY = (
    'Give records like {"name": {"Benchmark": "bert", "BS": 256, "Epochs to converge": [...]}}.'
)


class CustomPoints(NamedTuple):
    path: Path
    references: dict[str, Reference]  # by benchmark


def read_custom_points(path: Path) -> CustomPoints:
    content = read_small(path, _MAX_BYTES)
    try:
        table = json.loads(content)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}"
        raise MlpackError(f"not valid JSON: {error.msg}", _REMEDY, path, place) from None
    except (ValueError, RecursionError) as error:
        raise MlpackError(f"not valid JSON: {brief(error)}", _REMEDY, path) from None
    if not isinstance(table, dict) or not table:
        raise MlpackError("it holds no reference points", _REMEDY, path)
    records = defaultdict(list)
    for name, record in table.items():
        fault = _fault_of(record)
        if fault is not None:
            raise MlpackError(fault, _REMEDY, path, f"record {brief(name, 60)!r}")
        records[record["Benchmark"]].append(record)
    return CustomPoints(path, {name: reference_from(name, records[name]) for name in records})


def _fault_of(record: Any) -> str | None:
    if not isinstance(record, dict):
        return "it is not a JSON object"
    if record.get("Benchmark") not in mlperf.benchmarks():
        return f"Benchmark is {brief(record.get('Benchmark'), 40)!r}, which is no benchmark"
    if not _is_positive(record.get("BS")):
        return "BS is not a batch size"
    lengths = lengths_of(record)
    # The t-test needs two runs beside those that the olympic mean drops.
    fewest = 2 * mlperf.dropped_runs(record["Benchmark"]) + 2
    if (
        not isinstance(lengths, list)
        or len(lengths) < fewest
        or not all(map(_is_positive, lengths))
    ):
        return f'"Epochs to converge" is not a list of at least {fewest} numbers above 0'
    return None


def _is_positive(value: object) -> bool:
    return (as_number(value) or 0) > 0
