"""Keep Accelerate from rebuilding a loader whose sampler has already dealt packs to the ranks.

Accelerate has no hook for that. So the attributes that it reads while it rebuilds a loader call
these guards, which do nothing for any other reader.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from mlpack.common.errors import MlpackError

if TYPE_CHECKING:
    from mlpack.training.samplers.sampler import PackSampler

_USE_PACK_LOADER = "Use PackLoader in place of DataLoader; `prepare` leaves that as it is."
_FRAMES_TO_READER = 3  # past `_accelerates_variables`, the guard and the attribute
_GO_BETWEENS = ("get_sampler", "set_epoch")  # these act for whoever calls them


def _accelerates_variables() -> dict[str, Any] | None:
    """The local variables of the function that reads the attribute, if it is Accelerate's."""
    frame = sys._getframe(_FRAMES_TO_READER)
    if frame.f_code.co_name in _GO_BETWEENS and frame.f_back is not None:
        frame = frame.f_back
    is_accelerates = frame.f_globals.get("__name__", "").startswith("accelerate.")
    return frame.f_locals if is_accelerates else None


def refuse_second_sharding() -> None:
    """A plain DataLoader stays whole only in one process, with batches neither split nor sent."""
    settings = _accelerates_variables() or {}
    if settings.get("num_processes", 1) > 1:
        cause = "Accelerate would shard this sampler's batches again, and lose sequences"
        raise MlpackError(cause, _USE_PACK_LOADER)
    if settings.get("split_batches") or settings.get("dispatch_batches"):
        cause = "Accelerate's split_batches and dispatch_batches would cut batches of packs apart"
        raise MlpackError(cause, _USE_PACK_LOADER)


def refuse_rewind(epoch: int, current: int) -> None:
    """A prepared DataLoader counts its own passes from 0, and sets that as the epoch."""
    if epoch < current and _accelerates_variables() is not None:
        cause = f"Accelerate would take the sampler from epoch {current} back to epoch {epoch}"
        raise MlpackError(cause, _USE_PACK_LOADER)


def refuse_copy() -> None:
    if _accelerates_variables() is not None:
        cause = "Accelerate would make a copy of this PackLoader, without its trace and its place"
        remedy = "Use the loader itself. To skip the batches of a resumed run, load its state_dict."
        raise MlpackError(cause, remedy)


def require_same_steps(sampler: PackSampler, *, is_traced: bool) -> None:
    """The sampler must have the accelerator's ranks, and a trace must have its steps."""
    if _accelerates_variables() is None:
        return
    from accelerate.state import GradientState, PartialState  # type: ignore[import-untyped]

    state = PartialState()
    if (sampler.rank, sampler.ranks) != (state.process_index, state.num_processes):
        cause = (
            f"the sampler serves rank {sampler.rank} of {sampler.ranks}, "
            f"but this is process {state.process_index} of {state.num_processes}"
        )
        remedy = (
            "Make the sampler after the Accelerator, without `rank` and `ranks`. "
            "If processes share a data-parallel rank, leave the loader out of prepare."
        )
        raise MlpackError(cause, remedy)
    accumulation = GradientState().num_steps  # 1 where the loop accumulates by itself
    if is_traced and accumulation not in (1, sampler.accumulation):
        cause = (
            f"the trace would have {sampler.accumulation} batches in a step, "
            f"but gradient_accumulation_steps is {accumulation}"
        )
        remedy = (
            f"Give the sampler `accumulation={accumulation}`. "
            "If the loader is not for training, leave it out of prepare."
        )
        raise MlpackError(cause, remedy)
