"""What the names of shards say of the set that they belong to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers import npy
from mlpack.formats.containers.megatron import megatron
from mlpack.sources.folders.file_names import stem_of
from mlpack.sources.source import AS_IS, SourceFile

# As in part-00003-of-00500.tfrecord. The Hub adds a hash of the content.
_NUMBERED = re.compile(
    r"(?P<start>.*?)(?P<number>[0-9]{1,9})[-_. ]?of[-_. ]?(?P<total>[0-9]{1,9})"
    r"(?:-[0-9a-f]{8,})?(?P<end>.*)",
    re.IGNORECASE,
)
_COUNTER = re.compile(r"(?<![0-9])[0-9]{1,9}(?![0-9A-Za-z])")  # not a size, as in 4k
# Megatron writes <prefix>_<JSON key>_<level>.idx. A key with a digit is rather a shard's number.
_MEGATRON = re.compile(r".+?_(?P<key>[A-Za-z]+(?:_ids)?_(?:document|sentence))\.idx")
# Words in the names of files that hold one column each. A target is another column than any file
# without such a word. An output is one only beside an input, as those words are common in names.
_TARGET_WORDS = re.compile(r"targets?|tgt|trg|labels?|masks?|decoder|rejected")
_INPUT_WORDS = re.compile(r"x|inputs?|src|sources?|prompts?|questions?")
_OUTPUT_WORDS = re.compile(r"y|outputs?|responses?|answers?|completions?")
_MAX_NUMBERS_SHOWN = 5

_Series = tuple[Path, str, str]  # the folder, and the text before and after the numbers


def states_a_total(path: Path) -> bool:
    return _NUMBERED.fullmatch(path.name) is not None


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


def notes_on_gaps(paths: list[Path], root: Path, name: str, *, are_meant: bool) -> list[str]:
    """A gap is refused, unless the user says that it is meant."""
    notes = []
    for shards, numbers in (*_counted_series(paths), *_open_series(paths, root)):
        missing = (str(number) for number in numbers if number not in shards)
        if listed := ", ".join(islice(missing, _MAX_NUMBERS_SHOWN)):
            example = next(iter(shards.values())).relative_to(root)
            gap = (
                f"{len(shards):,} of the {len(numbers):,} shards named like {example} are here; "
                f"the first that are missing are {listed}."
            )
            if not are_meant:
                raise MlpackError(f"only {gap}", f"Add them. {AS_IS}", name)
            notes.append(f"Only {gap}")
    return notes


def _counted_series(paths: list[Path]) -> Iterator[tuple[dict[int, Path], range]]:
    """The shards whose names state their total, with the numbers that they should have."""
    by_name = defaultdict(list)
    for (_, start, end), by_total in _series(paths).items():
        for total, shards in by_total.items():
            by_name[start, end, total].append(shards)
    for (_, _, total), by_folder in by_name.items():
        joined = {number: path for shards in by_folder for number, path in shards.items()}
        is_spread = len(joined) == sum(map(len, by_folder))  # one set, over several folders
        for shards in [joined] if is_spread else by_folder:
            first = 1 if total in shards and 0 not in shards else 0
            yield shards, range(first, first + total)


def _open_series(paths: list[Path], root: Path) -> Iterator[tuple[dict[int, Path], range]]:
    """Without a total, the numbers after one start are a series if most from 0 or 1 on are there.

    Years and ids are not. A writer's tasks are numbered over all of Hive's partitions.
    """
    by_start: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in paths:
        if not states_a_total(path):
            name = "/".join(part for part in path.relative_to(root).parts if "=" not in part)
            for number in _COUNTER.finditer(name):
                by_start[name[: number.start()]][int(number[0])] = path
    for shards in by_start.values():
        if min(shards) <= 1 and max(shards) - min(shards) + 1 < 2 * len(shards):
            yield shards, range(min(shards), max(shards) + 1)


def _series(paths: list[Path]) -> dict[_Series, dict[int, dict[int, Path]]]:
    """By series, then by the stated total, then by number."""
    series: dict[_Series, dict[int, dict[int, Path]]] = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        if match := _NUMBERED.fullmatch(stem_of(path)):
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
