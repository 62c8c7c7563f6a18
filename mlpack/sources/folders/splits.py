"""Tell training data from the other splits in a folder, so that they are never mixed."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from mlpack.common.errors import MlpackError, brief
from mlpack.sources.folders.listings import declared_splits
from mlpack.sources.source import SourceFile

ALL = "all"  # for files whose names only happen to have a word such as "test"

_TRAIN = "train"
_UNMARKED = "unmarked"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # also of a name in camel case
_HELD_OUT = re.compile(r"(h[eo]ld)[-_ ]?out", re.IGNORECASE)
_SPLIT_WORD = re.compile(
    r"(train(?:ing)?|valid(?:ation|ate)?|val|dev(?:test|el|elopment)?|test(?:ing)?"
    r"|eval(?:uation)?|h[eo]ldout)"
    r"(?:s|sets?|data|split)?"
)
# As the Hugging Face Hub names its shards: train_sft-00000-of-00003.parquet.
_HUB_SHARD = re.compile(r"(?!part|data|shard)(?P<split>[A-Za-z_]\w*)-\d{5}-of-\d{5}\b.*\.parquet")


def one_split(
    files: list[SourceFile], root: Path, name: str, split: str | None
) -> list[SourceFile]:
    """The files of `split`. Without one, the files must all be of the same split."""
    declared_in = cache(declared_splits)
    splits: dict[str, list[SourceFile]] = {}
    for file in files:
        splits.setdefault(_split_of(file.path, root, declared_in), []).append(file)
    # As NVIDIA's shards are, beside `part_eval_10k.hdf5`.
    if not any(each.startswith(_TRAIN) for each in splits):
        splits = {_TRAIN if each == _UNMARKED else each: own for each, own in splits.items()}

    listed = brief(", ".join(splits))
    if split in splits:
        return splits[split]
    if split == ALL or (split is None and len(splits) == 1):
        return files
    if split is None:
        examples = (f"{each}: {own[0].path.relative_to(root)}" for each, own in splits.items())
        cause = (
            f"it holds several splits ({brief(', '.join(examples), 400)}), which must not be mixed"
        )
        remedy = f'Name one with `split`. If they are no splits, pass `split="{ALL}"`.'
        raise MlpackError(cause, remedy, name)
    raise MlpackError(f"it has no split {split!r}", f"Choose from: {listed}.", name)


def _split_of(path: Path, root: Path, declared_in: Callable[[Path], list[str]]) -> str:
    """By the file's own name, and else by the nearest folder that has a mark."""
    relative = path.relative_to(root)
    if len(relative.parts) > 1 and path.parent.name in declared_in(path.parent.parent):
        return path.parent.name
    shard = _HUB_SHARD.fullmatch(relative.name)
    if shard and _marks_in(shard["split"]):
        return shard["split"]
    for name in reversed(relative.parts):
        if marks := _marks_in(name):
            # Of a name with both, nobody can say that it is safe to train on.
            return next((mark for mark in marks if not mark.startswith(_TRAIN)), _TRAIN)
    # The folder that the user names is often called after the work, so only a bare word counts.
    is_bare = _SPLIT_WORD.fullmatch(root.name) and not root.name.startswith(_TRAIN)
    return root.name if is_bare else _UNMARKED


def _marks_in(name: str) -> list[str]:
    matches = (
        _SPLIT_WORD.fullmatch(word.lower()) for word in _WORD.findall(_HELD_OUT.sub(r"\1out", name))
    )
    return [match[1] for match in matches if match]
