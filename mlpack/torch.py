"""Train on packs in PyTorch. This needs the extra `torch`; the rest of mlpack never imports it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mlpack
from mlpack.common.choices import AlgorithmName
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.kinds import Tokens
from mlpack.storage import PathLike, cached, explaining_os_errors, snapshot

try:
    from mlpack.training.bert_loss import BertPreTrainingLoss
    from mlpack.training.collators.collate import BertCollator, CausalCollator, FlatCollator
    from mlpack.training.collators.pack_info import PackInfo, StepCounts, step_counts
    from mlpack.training.datasets.dataset import PackedDataset
    from mlpack.training.samplers.loader import PackLoader
    from mlpack.training.samplers.online_sampler import OnlinePackSampler
    from mlpack.training.samplers.sampler import PackSampler
    from mlpack.training.verify.choice import collator_for
    from mlpack.training.verify.verification import Verification, verify
except ModuleNotFoundError as error:
    message = f"{error}. Install mlpack with the extra `torch`."
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = [
    "BertCollator",
    "BertPreTrainingLoss",
    "CausalCollator",
    "FlatCollator",
    "OnlinePackSampler",
    "PackInfo",
    "PackLoader",
    "PackSampler",
    "PackedDataset",
    "StepCounts",
    "Verification",
    "collator_for",
    "open_unpacked",
    "step_counts",
    "verify",
]

_RULES = 3  # by which `pack` reads and refuses data; what older ones stored is passed over


def open_unpacked(
    data: PathLike,
    *,
    cache_dir: PathLike | None = None,
    require_targets: bool = True,
    **options: Any,
) -> PackedDataset:
    """Open data that was never packed, for `OnlinePackSampler`.

    `require_targets` is as for `PackedDataset`. The other options are those of `mlpack.pack`.
    """
    # The packs are only a way to store the sequences, so the quickest algorithm will do.
    options.setdefault("algorithm", AlgorithmName.LPFHP.value)
    options.setdefault("seed", 0)
    with snapshot(), explaining_os_errors(data):
        source = find_source(
            data,
            Tokens(options.get("column") or TOKENS),
            split=options.get("split"),
            as_is=options.get("files_as_is", False),
        )
        key = (_RULES, source.fingerprint(), sorted(options.items()))

    def store(folder: Path) -> None:
        mlpack.pack(data, folder, **options)

    entry = cached(key, store, cache_dir)
    return PackedDataset(entry.folder, cache_dir=cache_dir, require_targets=require_targets)
