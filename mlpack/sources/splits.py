"""Tell training data from the other splits in a folder, so that they are never mixed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Protocol, TypeVar

from mlpack.errors import MlpackError, brief
from mlpack.sources.listings import declared_splits


class _HasPath(Protocol):
    @property
    def path(self) -> Path: ...


_File = TypeVar("_File", bound=_HasPath)

_SPLIT_WORDS = {
    "train",
    "training",
    "validation",
    "valid",
    "val",
    "dev",
    "test",
    "eval",
    "evaluation",
}
# As the Hugging Face Hub names its shards: train_sft-00000-of-00003.parquet.
_HUB_SHARD = re.compile(r"(?!part|data|shard)(?P<split>[A-Za-z_]\w*)-\d{5}-of-\d{5}\b.*\.parquet")


def one_split(files: list[_File], *, root: Path, name: str, split: str | None) -> list[_File]:
    """The files of `split`. Without one, the files must all be of the same split."""
    declared = declared_splits(root)
    splits: dict[str, list[_File]] = {}
    for file in files:
        splits.setdefault(_split_of(file.path.relative_to(root), declared), []).append(file)
    listed = brief(", ".join(splits))
    if split is None:
        if len(splits) > 1:
            cause = f"it holds several splits ({listed}), which must not be mixed"
            raise MlpackError(cause, "Name one with `split`.", name)
        return files
    if split not in splits:
        raise MlpackError(f"it has no split {split!r}", f"Choose from: {listed}.", name)
    return splits[split]


def _split_of(relative: Path, declared: list[str]) -> str:
    """Files with no mark count as training data, as NVIDIA's do beside `part_eval_10k.hdf5`."""
    if relative.parts[0] in declared:
        return relative.parts[0]
    shard = _HUB_SHARD.fullmatch(relative.name)
    if shard and _split_words(shard["split"]):
        return shard["split"]
    for word in _split_words(str(relative)):
        if not word.startswith("train"):
            return word
    return "train"


def _split_words(text: str) -> list[str]:
    return [word for word in re.split(r"[^a-z]+", text.lower()) if word in _SPLIT_WORDS]
