"""This process's rank, from whatever started it. No framework is imported to find it."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from mlpack.common.errors import MlpackError, brief

# The innermost launcher comes first: torchrun is often started by Slurm or by MPI.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class World(NamedTuple):
    rank: int
    size: int | None  # no rank is this high; None if that is not known


def find_world(rank: int | None) -> World:
    """A `rank` that is given is kept."""
    world = _from_framework()
    if rank is not None:
        return World(rank, world.size if world else None)
    return world or _from_environment() or World(0, 1)


def _from_framework() -> World | None:
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        return World(dist.get_rank(), dist.get_world_size())
    return None


def _from_environment() -> World | None:
    for rank_name, size_name in _VARIABLES:
        rank = _number_in(rank_name)
        if rank is not None:
            return World(rank, _number_in(size_name))
    return None


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text in ("", "-1"):  # scripts use -1 for a run that is not distributed
        return None
    if not text.isdecimal():
        cause = f"the environment variable {variable} is {brief(text)!r}"
        raise MlpackError(cause, "Set it to a whole number, or pass `rank`.")
    return int(text)
