"""What the names of shards say of the set that they belong to."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from mlpack.errors import MlpackError, brief
from mlpack.formats.containers import megatron, npy
from mlpack.sources.source import SourceFile

# As in part-00003-of-00500.tfrecord. The Hub adds a hash of the content.
_NUMBERED = re.compile(
    r"(?P<start>.*?)(?P<number>[0-9]{1,9})[-_]of[-_](?P<total>[0-9]{1,9})(?:-[0-9a-f]{8,})?(?P<end>.*)"
)
# Megatron writes <prefix>_<JSON key>_<level>.idx. A key with a digit is rather a shard's number.
_MEGATRON = re.compile(r".+?_(?P<key>[A-Za-z]+(?:_ids)?_(?:document|sentence))\.idx")
# Words in the names of files that hold one column each. A target is another column than any file
# without such a word. An output is one only beside an input, as those words are common in names.
_TARGET_WORDS = re.compile(r"targets?|tgt|trg|labels?|masks?|decoder|rejected")
_INPUT_WORDS = re.compile(r"x|inputs?|src|sources?|prompts?|questions?")
_OUTPUT_WORDS = re.compile(r"y|outputs?|responses?|answers?|completions?")
_MAX_NUMBERS_SHOWN = 5

_Series = tuple[Path, str, str]  # the folder, and the text before and after the numbers


def family_of(path: Path) -> str:
    """The same for shards whose names differ only in their numbers."""
    return re.sub(r"[0-9]+", "#", path.name)


def require_one_data_set(paths: list[Path], name: str, *, is_folder: bool) -> None:
    for by_total in _series(paths).values():
        if len(by_total) > 1:
            first, second, *_ = (next(iter(shards.values())).name for shards in by_total.values())
            cause = f"it holds shards of two writes, such as {first} and {second}"
            remedy = f"Remove the older, or name one with a pattern such as *of*{min(by_total)}*."
            raise MlpackError(cause, remedy, name)
    if is_folder or not name.endswith(".idx"):
        _require_one_key(paths, name)


def require_one_column(files: list[SourceFile], root: Path, name: str) -> None:
    """These formats hold only tokens, so inputs and their targets look like two shards."""
    if name.endswith(".idx"):
        return
    bare = [file for file in files if file.container in (npy.CONTAINER, megatron.CONTAINER)]
    names = [str(file.path.relative_to(root)) for file in bare]
    targets = _with_word(_TARGET_WORDS, names)
    outputs = _with_word(_OUTPUT_WORDS, names)
    for firsts, seconds in (
        (set(names) - targets, targets),
        (_with_word(_INPUT_WORDS, names) - outputs, outputs),
    ):
        if firsts and seconds:
            cause = f"{min(firsts)} and {min(seconds)} are named like two columns of the same rows"
            remedy = (
                "Name only the inputs, or save the columns together as Parquet. "
                "If they are shards, rename them, or for Megatron give a pattern that ends in .idx."
            )
            raise MlpackError(cause, remedy, name)


def _with_word(words: re.Pattern[str], names: list[str]) -> set[str]:
    return {name for name in names if any(map(words.fullmatch, re.findall("[a-z]+", name.lower())))}


def notes_on_gaps(paths: list[Path], root: Path) -> list[str]:
    """A part of a data set is valid input, so a gap is only told."""
    notes = []
    for by_total in _series(paths).values():
        for total, shards in by_total.items():
            if len(shards) >= total:
                continue
            first_number = 1 if total in shards else 0
            numbers = range(first_number, first_number + total)
            missing = (str(number) for number in numbers if number not in shards)
            listed = ", ".join(islice(missing, _MAX_NUMBERS_SHOWN))
            example = next(iter(shards.values())).relative_to(root)
            notes.append(
                f"Only {len(shards):,} of the {total:,} shards named like {example} are here; "
                f"the first that are missing are {listed}."
            )
    return notes


def _series(paths: list[Path]) -> dict[_Series, dict[int, dict[int, Path]]]:
    """By series, then by the stated total, then by number."""
    series: dict[_Series, dict[int, dict[int, Path]]] = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        if match := _NUMBERED.fullmatch(path.name):
            shards = series[path.parent, match["start"], match["end"]][int(match["total"])]
            shards[int(match["number"])] = path
    return series


def _require_one_key(paths: list[Path], name: str) -> None:
    matches = filter(None, (_MEGATRON.fullmatch(path.name) for path in paths))
    by_key = {match["key"]: match[0] for match in matches}
    if len(by_key) > 1:
        cause = f"it holds several of Megatron's data sets: {brief(', '.join(by_key.values()))}"
        remedy = "Name one. To pack them together, give a pattern that ends in .idx."
        raise MlpackError(cause, remedy, name)
