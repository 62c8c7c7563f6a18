"""What the parts of a file that was cut by bytes show only together."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import groupby

import pyarrow as pa

from mlpack.formats.containers.json.jsonl import MAX_KEYS
from mlpack.formats.part import Part
from mlpack.jobs.pack.part_facts import PartFacts
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import Role
from mlpack.sequences.columns.types import merge_schemas


class PartsDisagree(Exception):
    """The file has to be read whole to be judged."""

    def __init__(self, path: str) -> None:
        self.path = path


def with_first_rows(parts: list[Part], all_facts: list[PartFacts]) -> list[Part]:
    """Only the scan tells how many rows stand before a cut."""
    numbered: list[Part] = []
    for index, part in enumerate(parts):
        if part.is_cut and part.start:
            first_row = numbered[-1].first_row + all_facts[index - 1].rows
            numbered.append(replace(part, first_row=first_row))
        else:
            numbered.append(part)
    return numbered


def require_cuts_hid_nothing(scanned: list[tuple[Part, PartFacts]]) -> None:
    cut = [(part.path, facts) for part, facts in scanned if part.is_cut]
    for path, own in groupby(cut, key=lambda pair: pair[0]):
        if not _agree([facts for _, facts in own]):
            raise PartsDisagree(path)


def _agree(parts: list[PartFacts]) -> bool:
    """False where the checks on a whole file might refuse what each part passes."""
    schemas = {facts.encoded_schema: facts.schema for facts in parts}
    try:
        merged = reduce(merge_schemas, schemas.values())
    except ValueError:
        return False
    if len(schemas) > 1 and _count_keys(pa.struct(merged)) > MAX_KEYS:
        return False
    if len({tuple(Role.PADDING_MASK.find_all(facts.columns)) for facts in parts} - {()}) > 1:
        return False
    pad_tokens = {token for facts in parts for token in facts.pad_token_range}
    return len(pad_tokens) <= 1 or all(facts.mask_is_ones for facts in parts)


def _count_keys(kind: pa.DataType) -> int:
    kind = ragged.leaf_type(kind)
    if not pa.types.is_struct(kind):
        return 0
    return sum(1 + _count_keys(field.type) for field in kind)
