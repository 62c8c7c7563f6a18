"""The little that ranks must tell each other."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.distributed as dist

from mlpack.common.errors import MlpackError, require_range


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank_and_size(
    rank: int | None, ranks: int | None, group: dist.ProcessGroup | None
) -> tuple[int, int]:
    """This process's rank and the number of ranks: as given, or else from the group."""
    if rank is not None and ranks is not None:
        require_range("`ranks`", ranks, 1)
        require_range("`rank`", rank, 0, ranks - 1)
        return rank, ranks
    if rank is not None or ranks is not None:
        remedy = "Give both, or the data-parallel `group`."
        raise MlpackError("`rank` and `ranks` go together", remedy)
    if is_distributed():
        return dist.get_rank(group), dist.get_world_size(group)
    return 0, 1


def gather(values: Sequence[int], group: dist.ProcessGroup | None) -> list[list[int]]:
    """Every rank's `values`. They travel as a tensor, so nothing is pickled."""
    if not is_distributed():
        return [list(values)]
    # Such as "cpu:gloo,cuda:nccl". The backend's own name is "undefined" if none was chosen.
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    device = "cpu" if "cpu" in kinds else kinds[0]
    own = torch.tensor(values, dtype=torch.int64, device=device)
    everyone = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, own, group=group)
    return torch.stack(everyone).tolist()


def wait_for_all() -> None:
    gather([0], None)


def from_first_rank(value: int, group: dist.ProcessGroup | None) -> int:
    """The `value` that the group's first rank has."""
    first_ranks_values = gather([value], group)[0]
    return first_ranks_values[0]


def require_agreement(facts: dict[str, int], group: dist.ProcessGroup | None) -> None:
    """Raise on every rank if any two have different `facts`."""
    everyone = gather(list(facts.values()), group)
    for place, name in enumerate(facts):
        expected = everyone[0][place]
        for rank, values in enumerate(everyone):
            if values[place] != expected:
                raise MlpackError(
                    f"the ranks disagree on the {name}: "
                    f"{expected} on rank 0, {values[place]} on rank {rank}",
                    "Give every rank the same data, settings and state.",
                )
