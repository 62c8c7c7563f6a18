"""Stop and ask where the rows give reason to doubt what counts as their padding."""

from __future__ import annotations

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.formats.part import Part
from mlpack.jobs.pack.part_facts import PartFacts
from mlpack.sequences.columns.layout import TOKENS, Layout, Role
from mlpack.sequences.columns.padding_signs import PaddingSigns
from mlpack.sequences.columns.source_layout import SourceColumns
from mlpack.sequences.columns.targets import target_columns

_AS_IS = "pass `padding_as_is=True`."


def require_plain_padding(
    scanned: list[tuple[Part, PartFacts]], columns: SourceColumns, layout: Layout, lengths: Array
) -> None:
    _require_sound_mask(scanned, columns, layout)
    signs = PaddingSigns()
    for _, facts in scanned:
        signs.extend(facts.padding)

    if likely := signs.likely_pad_token(lengths):
        token, rows = likely
        cause = (
            f"the rows look padded, but have no mask: {rows:,} of {signs.unmarked_rows:,} "
            f"start or end with a run of the token {token}"
        )
        remedy = (
            f"Store an attention_mask, or pass `pad_token={token}` if that is only ever padding. "
            f"If these are real tokens, {_AS_IS}"
        )
        raise MlpackError(cause, remedy, columns.path)

    # Tags and classes are often padded with a class. A copy of the tokens is meant to be learnt.
    has_own_labels = any(shift.unlike_own for shift in columns.shifts.values())
    if signs.targets_in_padding and not has_own_labels:
        names = " and ".join(target_columns(Layout(per_token=layout.columns)))
        cause = (
            f"by {names}, {signs.targets_in_padding:,} tokens in the padding are trained on, "
            "as when the end token also serves to pad"
        )
        remedy = f"Give each real token a 1 in the mask. If all of them are padding, {_AS_IS}"
        raise MlpackError(cause, remedy, columns.path)


def _require_sound_mask(
    scanned: list[tuple[Part, PartFacts]], columns: SourceColumns, layout: Layout
) -> None:
    """No model sees what a mask hides, so that may be any tokens, unless the mask is in doubt."""
    mask = Role.PADDING_MASK.find(columns.schema.names)
    for part, facts in scanned:
        if len(set(facts.pad_token_range)) <= 1:
            continue
        cause = f"the tokens that {mask} would take out as padding are not all the same, and it"
        if not facts.mask_is_ones:
            remedy = (
                "Store 1 for each token and 0 for padding. "
                "If it lists the lengths of packed sequences, name it seq_lens."
            )
            raise MlpackError(f"{cause} is not just ones and zeros", remedy, part.path)
        if layout.tokens != TOKENS and TOKENS in columns.schema.names:
            remedy = f"Remove or rename {mask} or {TOKENS}."
            raise MlpackError(f"{cause} may be meant for {TOKENS}", remedy, part.path)


def notes_on_padding(all_facts: list[PartFacts], mask: str | None) -> list[str]:
    if len({token for facts in all_facts for token in facts.pad_token_range}) <= 1:
        return []
    return [
        f"The tokens that {mask} marks as padding are not all the same, and were left out. "
        "If it marks something else, rename it."
    ]
