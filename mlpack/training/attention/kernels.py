"""Attention over all the sequences of a flat row, in one call. Tensors are (token, head, width)."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# The trial's sequences. With a shared start, the last has keys that are not its own queries.
_TRIAL_KEYS = (5, 1, 23)
_TRIAL_SHARED_QUERIES = (5, 1, 14)
_TRIAL_WINDOW = 4
_TRIAL_SCALE = 0.2
_TRIAL_DROPOUT = 1e-9  # it chooses the code for dropout, and drops next to nothing
_TRIAL_TOLERANCE = 0.05  # far above half precision's rounding, and far below a wrong mask's effect


class Spans(NamedTuple):
    """Where each sequence's queries and keys lie. Its queries are the last of its keys."""

    query_offsets: Tensor
    key_offsets: Tensor
    longest_query: int
    longest_key: int

    def to(self, device: torch.device) -> Spans:
        """A model's layers may lie on several devices."""
        return self._replace(
            query_offsets=self.query_offsets.to(device, torch.int32),
            key_offsets=self.key_offsets.to(device, torch.int32),
        )


class Pattern(NamedTuple):
    is_causal: bool
    window: int | None  # as transformers counts it: a causal one includes the token itself

    @property
    def reach(self) -> tuple[int, int]:
        """How many keys a query sees before and after its own. -1 is all."""
        if self.window is None:
            return (-1, 0) if self.is_causal else (-1, -1)
        return (self.window - 1, 0) if self.is_causal else (self.window, self.window)

    def allowed(self, queries: int, keys: int, device: torch.device) -> Tensor:
        """For one sequence, which keys each query sees."""
        before, after = self.reach
        own = keys - queries  # the first query's key
        allowed = torch.ones(queries, keys, dtype=torch.bool, device=device)
        if after >= 0:
            allowed = allowed.tril(own + after)
        if before >= 0:
            allowed = allowed.triu(own - before)
        return allowed


class Needs(NamedTuple):
    """All that decides whether a kernel can do a call."""

    device: torch.device
    dtype: torch.dtype
    heads: int
    key_heads: int
    key_width: int
    value_width: int
    is_causal: bool
    has_window: bool
    has_dropout: bool
    has_shared_keys: bool


def variable_length(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spans: Spans,
    pattern: Pattern,
    scale: float | None,
    dropout: float,
    *,
    repeats_keys: bool,
) -> Tensor:
    """FlashAttention 2, as PyTorch ships it. Early releases take no grouped keys."""
    from torch.nn.attention.varlen import varlen_attn  # it begins in PyTorch 2.10

    attend = partial(varlen_attn, scale=scale, window_size=pattern.reach)
    if repeats_keys:
        output = attend(query, _for_each_head(key, query), _for_each_head(value, query), *spans)
    else:
        output = attend(query, key, value, *spans, enable_gqa=True)
    assert isinstance(output, Tensor)
    return output


@torch.compiler.disable
def jagged(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spans: Spans,
    pattern: Pattern,
    scale: float | None,
    dropout: float,
) -> Tensor:
    """SDPA on nested tensors, which takes dropout and float32."""
    offsets = spans.query_offsets.long()

    def nested(values: Tensor) -> Tensor:
        sequences = torch.nested.nested_tensor_from_jagged(
            _for_each_head(values, query).contiguous(),
            offsets,
            min_seqlen=1,
            max_seqlen=spans.longest_query,
        )
        return sequences.transpose(1, 2)  # (sequence, head, token, width)

    output = scaled_dot_product_attention(
        nested(query),
        nested(key),
        nested(value),
        dropout_p=dropout,
        is_causal=pattern.is_causal,
        scale=scale,
    )
    return output.transpose(1, 2).values()


KERNELS: dict[str, Callable[..., Tensor]] = {
    "variable length": partial(variable_length, repeats_keys=False),
    "variable length, with repeated keys": partial(variable_length, repeats_keys=True),
    "jagged": jagged,
}


def _for_each_head(grouped: Tensor, query: Tensor) -> Tensor:
    groups = query.shape[1] // grouped.shape[1]
    return grouped if groups == 1 else grouped.repeat_interleave(groups, dim=1)


@torch.compiler.assume_constant_result
def best_kernel(*needs: object) -> str | None:
    """The fields of `Needs` come one by one, so that `torch.compile` takes them as constants."""
    return _first_that_works(Needs(*needs))  # type: ignore[arg-type]


@cache
def _first_that_works(needs: Needs) -> str | None:
    """What a kernel supports depends on the device and on PyTorch's release, so each is tried."""
    # A new thread is outside the caller's autocast, checkpointing and inference mode.
    with ThreadPoolExecutor(1) as thread:
        for name in _candidates(needs):
            if thread.submit(_works, KERNELS[name], needs).result():
                return name
    return None


def _candidates(needs: Needs) -> list[str]:
    names = []
    if not needs.has_dropout:
        names += ["variable length", "variable length, with repeated keys"]
    if not needs.has_window and not needs.has_shared_keys:
        names.append("jagged")
    return names


def _works(kernel: Callable[..., Tensor], needs: Needs) -> bool:
    """Whether its output and gradients are those of plain attention on each sequence."""
    queries = _TRIAL_SHARED_QUERIES if needs.has_shared_keys else _TRIAL_KEYS
    pattern = Pattern(needs.is_causal, _TRIAL_WINDOW if needs.has_window else None)
    generator = torch.Generator().manual_seed(0)

    def random(tokens: int, heads: int, width: int) -> Tensor:
        values = torch.randn(tokens, heads, width, generator=generator)
        return values.to(needs.device, needs.dtype).requires_grad_()

    def offsets(sizes: tuple[int, ...]) -> Tensor:
        return torch.tensor((0, *sizes)).cumsum(0).to(needs.device, torch.int32)

    query = random(sum(queries), needs.heads, needs.key_width)
    key = random(sum(_TRIAL_KEYS), needs.key_heads, needs.key_width)
    value = random(sum(_TRIAL_KEYS), needs.key_heads, needs.value_width)
    mix = random(sum(queries), needs.heads, needs.value_width)

    def with_gradients(output: Tensor) -> list[Tensor]:
        return [output, *torch.autograd.grad((output * mix).sum(), (query, key, value))]

    blocks = [
        pattern.allowed(*sizes, needs.device) for sizes in zip(queries, _TRIAL_KEYS, strict=True)
    ]
    by_head = [_for_each_head(each, query).float().transpose(0, 1) for each in (query, key, value)]
    scores = by_head[0] @ by_head[1].mT * _TRIAL_SCALE
    weights = scores.masked_fill(~torch.block_diag(*blocks), -torch.inf).softmax(-1)
    expected = with_gradients((weights @ by_head[2]).transpose(0, 1))

    spans = Spans(offsets(queries), offsets(_TRIAL_KEYS), max(queries), max(_TRIAL_KEYS))
    dropout = _TRIAL_DROPOUT if needs.has_dropout else 0.0
    devices = [] if needs.device.type == "cpu" else [needs.device]
    try:
        with torch.random.fork_rng(devices):
            found = with_gradients(kernel(query, key, value, spans, pattern, _TRIAL_SCALE, dropout))
    except torch.OutOfMemoryError:
        raise
    except Exception:  # each release and backend refuses in its own way
        return False
    return all(
        (ours.float() - plain).norm() <= _TRIAL_TOLERANCE * plain.norm()
        for ours, plain in zip(found, expected, strict=True)
    )
