"""Stop a trainer that would take each pack for one sequence, because `attach` was forgotten.

A data set is not told who reads it. So it looks up the collator of the DataLoader that is asking.
"""

from __future__ import annotations

import sys
from itertools import islice
from traceback import walk_stack

from mlpack.common.errors import MlpackError

_FETCHER = "torch.utils.data._utils.fetch"
_FRAMES_SEARCHED = 5  # past the data set, and wrappers such as Subset


class ListOfPacks(list):
    """The list that `pack_dataset` returns. A DataLoader asks it for a batch's rows together."""

    def __getitems__(self, indices: list[int]) -> list:
        refuse_padding_collators(of=("transformers",))
        return [self[index] for index in indices]


def refuse_padding_collators(
    *, of: tuple[str, ...], has_boundaries: bool = True, frames: int = _FRAMES_SEARCHED
) -> None:
    """Refuse the collators `of` these libraries, and all if the rows have lost their boundaries."""
    collator = _collator_of_loader(frames)
    if collator is not None:
        refuse_collator(collator, of=of, has_boundaries=has_boundaries)


def refuse_collator(collator: object, *, of: tuple[str, ...], has_boundaries: bool = True) -> None:
    library = getattr(collator, "__module__", "").partition(".")[0]
    if library in of or not has_boundaries:
        cause = "this loader would take each pack for one sequence, and let its sequences mix"
        remedy = (
            "Call mlpack.hf.attach(trainer) first. In a loop of your own, keep seq_lengths "
            "and use one of mlpack's collators."
        )
        if getattr(collator, "mlm", False):
            remedy += " For its masks, give this one to PackedDataset.with_masking."
        raise MlpackError(cause, remedy)


def _collator_of_loader(frames: int) -> object | None:
    for frame, _ in islice(walk_stack(sys._getframe()), frames):
        if frame.f_globals.get("__name__") == _FETCHER:
            return frame.f_locals["self"].collate_fn
    return None
