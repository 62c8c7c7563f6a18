"""Which keys each query may attend to. True allows, and the last two axes are query and key."""

from __future__ import annotations

import torch


def same_sequence(numbers: torch.Tensor) -> torch.Tensor:
    """Padding has the number 0 and attends to itself, so no row of the softmax is empty."""
    queries = numbers[:, None, :, None]
    keys = numbers[:, None, None, :]
    return queries == keys


def earlier(width: int) -> torch.Tensor:
    return torch.ones(width, width, dtype=torch.bool).tril()


def within(distance: int, width: int) -> torch.Tensor:
    return torch.ones(width, width, dtype=torch.bool).tril(distance).triu(-distance)


def additive(allowed: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The form that is added to the attention scores."""
    zero = torch.tensor(0, dtype=dtype)
    lowest = torch.tensor(torch.finfo(dtype).min, dtype=dtype)
    return torch.where(allowed, zero, lowest)
