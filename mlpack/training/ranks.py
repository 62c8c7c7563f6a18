"""The little that ranks must tell each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from mlpack.errors import MlpackError, require_range


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank_and_size(rank: int | None, ranks: int | None, group: Any) -> tuple[int, int]:
    if (rank is None) != (ranks is None):
        raise MlpackError("rank and ranks go together", "Give both, or the data-parallel group.")
    if rank is None or ranks is None:
        return (dist.get_rank(group), dist.get_world_size(group)) if is_distributed() else (0, 1)
    require_range("ranks", ranks, 1)
    require_range("rank", rank, 0, ranks - 1)
    return rank, ranks


def gather(values: Sequence[int], group: Any) -> list[list[int]]:
    """Every rank's `values`. They travel as a tensor, so nothing is pickled."""
    if not is_distributed():
        return [list(values)]
    device = (
        torch.device("cuda", torch.cuda.current_device())
        if dist.get_backend(group) == "nccl"
        else "cpu"
    )
    own = torch.tensor(values, dtype=torch.int64, device=device)
    everyone = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, own, group=group)
    return torch.stack(everyone).tolist()


def require_agreement(facts: dict[str, int], group: Any) -> None:
    everyone = gather(list(facts.values()), group)
    for name, values in zip(facts, zip(*everyone, strict=True), strict=True):
        if len(set(values)) > 1:
            other = next(rank for rank, value in enumerate(values) if value != values[0])
            cause = f"the ranks disagree on the {name}: {values[0]} on rank 0, {values[other]} on rank {other}"
            raise MlpackError(cause, "Give every rank the same data, settings and state.")
