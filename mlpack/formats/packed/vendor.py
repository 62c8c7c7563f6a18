"""What the vendors' formats share: they hold BERT's examples and nothing else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.packed.format import Contents, Format, Totals
from mlpack.sequences.columns.layout import (
    BERT_COLUMNS,
    BERT_LAYOUT,
    MASKED_IDS,
    MASKED_POSITIONS,
    NEXT_SENTENCE,
    SEGMENTS,
    TOKENS,
    Layout,
)

_MIN_PACKS_PER_SHARD = 256  # the trainers drop each file's last partial batch
_SMALL_DATA_SHARDS = 8  # so that small data still feeds one machine
_BYTES_PER_PADDED_SLOT = 6  # in the TFRecord formats, over all features


def bert_value_limits(*, max_id: int, max_label: int) -> dict[str, tuple[int, int]]:
    return {
        TOKENS: (0, max_id),
        SEGMENTS: (0, max_label),
        MASKED_POSITIONS: (1, 2**31),  # the trainers keep position 0 for [CLS]
        MASKED_IDS: (0, max_id),
        NEXT_SENTENCE: (0, max_label),
    }


@dataclass(frozen=True, kw_only=True)
class VendorFormat(Format):
    max_length: int
    max_per_pack: int
    packs_per_shard: int  # as the vendor's own packer writes them
    max_default_shards: int | None = None
    layout: Layout | None = BERT_LAYOUT
    stores_ids: bool = False
    one_file_per_rank: bool = True

    def default_shards(self, packs: int, slots_per_pack: int) -> int:
        shards = max(-(-packs // self.packs_per_shard), _SMALL_DATA_SHARDS)
        if self.max_default_shards is not None:
            shards = min(shards, self.max_default_shards)
        return max(1, min(shards, packs // _MIN_PACKS_PER_SHARD))

    def estimated_bytes(self, totals: Totals, *, content_bytes: int, source_bytes: int) -> int:
        ids = super().estimated_bytes(totals, content_bytes=0, source_bytes=0)
        return ids + totals.packs * totals.max_length * _BYTES_PER_PADDED_SLOT

    def require_storable(self, contents: Contents) -> None:
        self._require_bert(contents)
        if not 1 <= contents.max_per_pack <= self.max_per_pack:
            cause = f'`format="{self.name}"` holds at most {self.max_per_pack} sequences per pack'
            raise MlpackError(cause, f"Set `max_per_pack` from 1 to {self.max_per_pack}.")
        if contents.max_length > self.max_length:
            self._refuse(f"holds rows of at most {self.max_length:,} tokens", contents)
        for name, (least, greatest) in contents.value_ranges.items():
            lowest, highest = self.value_limits[name]
            if least < lowest or greatest > highest:
                reason = (
                    f"holds whole numbers from {lowest:,} to {highest:,}, "
                    f"and {name} runs from {least:,} to {greatest:,}"
                )
                self._refuse(reason, contents)

    def _require_bert(self, contents: Contents) -> None:
        columns = contents.layout.columns
        if missing := [name for name in BERT_COLUMNS if name not in columns]:
            self._refuse(f"is for BERT data, and this has no {', '.join(missing)}", contents)
        if extra := [name for name in columns if name not in BERT_COLUMNS]:
            self._refuse(f"has no place for {brief(', '.join(extra))}", contents)
        if contents.layout.per_token != BERT_LAYOUT.per_token:
            self._refuse(f"needs {SEGMENTS} to have one value per token", contents)

    def _refuse(self, reason: str, contents: Contents) -> NoReturn:
        remedy = 'Use `format="parquet"`, which holds any data.'
        raise MlpackError(f'`format="{self.name}"` {reason}', remedy, contents.path)
