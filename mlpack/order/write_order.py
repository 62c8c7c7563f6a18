"""`order`: write the order that a run with a given seed will see, as a trace marked as a plan."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from mlpack.common.errors import MlpackError, require_range
from mlpack.common.results import OrderSummary
from mlpack.common.seeds import seed_or_fresh
from mlpack.common.threads import read_ahead
from mlpack.formats.containers import parquet
from mlpack.order.planned_run import PlannedRun, read_packs_of_run
from mlpack.order.traces.files import (
    MAX_ROWS,
    PLANNED,
    PLANNED_METADATA,
    is_planned,
    marked_as_planned,
)
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.blend import as_paths, notes_on_tokenizers, open_sets, weights_of_packs
from mlpack.sources.packed.data import PackedData
from mlpack.storage import (
    PathLike,
    exists,
    explaining_os_errors,
    is_within,
    locate,
    require_writable,
    snapshot,
    written_whole,
)

_ROWS_PER_CSV_WRITE = 1 << 14  # Arrow's default is smaller, and slower
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def write_order(
    packed: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    ranks: int,
    packs_per_rank: int,
    seed: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    overwrite: bool = False,
    weights: Iterable[float] | None = None,
    weights_of: str = "packs",
    balance: bool = False,
    files_as_is: bool = False,
) -> OrderSummary:
    """Write the planned trace of a run, as `mlpack order` does.

    It ends at `epochs` or `steps`, whichever comes first; by default, after one epoch. The file is
    CSV or JSON Lines if its name says so, and Parquet otherwise.

    Several sets in `packed` are blended. `weights` are their shares of the packs or, with
    `weights_of="tokens"`, of the tokens. By default each set counts by its size.

    With `balance`, each step's packs are dealt to the ranks by their cost, and not in turn.
    """
    counts = {"ranks": ranks, "packs_per_rank": packs_per_rank, "epochs": epochs, "steps": steps}
    for name, count in counts.items():
        if count is not None:
            require_range(f"`{name}`", count, 1, MAX_ROWS)
    seed = seed_or_fresh(seed)
    path = locate(output)
    given = as_paths(packed)
    with snapshot(), explaining_os_errors(path):
        require_writable(path)
        sets = open_sets(given, as_is=files_as_is)
        files = [file for data in sets for file in data.files]
        _require_safe_output(path, inputs=[*given, *files], overwrite=overwrite)
        weights = weights_of_packs(weights, weights_of, lambda: list(map(_tokens_per_pack, sets)))
        chosen, order = read_packs_of_run(
            sets,
            None if weights is None else list(weights),
            seed=seed,
            max_packs=None if steps is None else steps * ranks * packs_per_rank,
        )
        run = PlannedRun(
            chosen,
            order,
            seed=seed,
            ranks=ranks,
            packs_per_step=ranks * packs_per_rank,
            epochs=epochs,
            steps=steps,
            balance=balance,
        )
        _require_readable(run)
        _write(path, read_ahead(run.batches(), count=1), seed)
    return OrderSummary(
        seed=seed,
        ranks=ranks,
        packs_per_rank=packs_per_rank,
        epochs=run.epochs,
        steps=run.steps,
        sequences=sum(dealt.sequences for dealt in run.dealt),
        batch_size=run.batch_size,
        output=str(path),
        sets=_describe_sets(sets, run),
        notes=notes_on_tokenizers(sets),
        imbalance_before=None if run.imbalance is None else run.imbalance.before,
        imbalance_after=None if run.imbalance is None else run.imbalance.after,
    )


def _tokens_per_pack(data: PackedData) -> float:
    if data.manifest is not None:
        return data.manifest.tokens / data.manifest.packs
    return int(data.index.lengths.sum(dtype="int64")) / (len(data.index.offsets) - 1)


def _require_readable(run: PlannedRun) -> None:
    if run.expected_rows > MAX_ROWS:
        cause = (
            f"the trace would have about {run.expected_rows:,.0f} rows, "
            f"and `mlpack check` reads at most {MAX_ROWS:,} of one run"
        )
        raise MlpackError(cause, "Lower `epochs` or `steps`.")


def _describe_sets(sets: list[PackedData], run: PlannedRun) -> list[dict[str, Any]]:
    all_tokens = sum(dealt.tokens for dealt in run.dealt)
    return [
        {
            "path": data.name,
            "weight": float(share),
            "packs": dealt.packs,
            "sequences": dealt.sequences,
            "tokens": dealt.tokens,
            "token_share": dealt.tokens / max(all_tokens, 1),
            "passes": dealt.packs / size,
        }
        for data, size, share, dealt in zip(
            sets, run.order.sizes, run.order.shares, run.dealt, strict=True
        )
    ]


def _require_safe_output(path: Path, *, inputs: Iterable[PathLike], overwrite: bool) -> None:
    if any(is_within(path, given) for given in inputs):
        cause = "the trace would go inside the packed data"
        raise MlpackError(cause, "Choose another place with `output`.", path)
    if exists(path) and not overwrite and not is_planned(path):
        cause = "this exists, and is not a planned order"
        raise MlpackError(cause, "Choose another name, or pass `overwrite=True`.", path)


def _write(path: Path, batches: Iterable[Batch], seed: int) -> None:
    suffix = path.suffix.lower()
    with written_whole(path) as temporary:
        if suffix == ".csv":
            _write_csv(temporary, batches)
        elif suffix in _JSON_SUFFIXES:
            _write_json_lines(temporary, batches)
        else:
            parquet.write(temporary, batches, PLANNED_METADATA | {"mlpack.seed": str(seed)})


def _write_csv(path: Path, batches: Iterable[Batch]) -> None:
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, batch_size=_ROWS_PER_CSV_WRITE)
    with path.open("wb") as file:
        for batch in map(marked_as_planned, batches):
            if file.tell() == 0:  # Arrow would put the names in quotes
                file.write(",".join(batch.schema.names).encode() + b"\n")
            csv.write_csv(batch, file, options)


def _write_json_lines(path: Path, batches: Iterable[Batch]) -> None:
    """Arrow has no JSON writer. Every value is an integer, so joining text is enough."""
    import pyarrow.compute as pc

    with path.open("wb") as file:
        for batch in batches:
            pieces = []
            before_key = "{"
            for name, column in ragged.columns_of(batch).items():
                pieces += [f'{before_key}"{name}":', column.cast(pa.string())]
                before_key = ","
            lines = pc.binary_join_element_wise(*pieces, f',"{PLANNED}":1}}\n', "")
            _validity, _offsets, characters = lines.buffers()
            file.write(characters[: pc.sum(pc.binary_length(lines)).as_py()])
