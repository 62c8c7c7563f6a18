"""The GPU's path on a CPU. PyTorch's own `varlen_attn` runs, on a plain stand-in for its kernel."""

import copy

import pytest
import torch
from model_families import generated_packs, tiny
from padded_batches import assert_same, padded_batch, twins

from mlpack.hf import token_counts, unpad
from mlpack.torch import FlatCollator, collator_for
from mlpack.training.attention import interface, kernels

pytestmark = pytest.mark.slow


class Flash:
    """FlashAttention 2 as it is documented, with each query's keys listed one by one."""

    def __init__(self):
        self.calls = []
        self.takes_groups = True
        self.is_broken = False

    def __call__(self, query, key, value, ends_q, ends_k, max_q, max_k, _, scale, window, *rest):
        assert ends_q.dtype == ends_k.dtype == torch.int32
        assert (max_q, max_k) == (ends_q.diff().max(), ends_k.diff().max())
        assert self.takes_groups or key.shape[1] == query.shape[1]
        self.calls.append((query.shape[1], key.shape[1]))
        before, after = (-1, -1) if self.is_broken else window
        allowed = torch.zeros(len(query), len(key), dtype=torch.bool)
        for number in range(len(ends_q) - 1):
            first, stop = ends_k[number : number + 2].tolist()
            for row in range(ends_q[number], ends_q[number + 1]):
                own = stop - (int(ends_q[number + 1]) - row)
                start = first if before < 0 else max(first, own - before)
                allowed[row, start : stop if after < 0 else min(stop, own + after + 1)] = True
        output = torch.nn.functional.scaled_dot_product_attention(
            *(each.transpose(0, 1) for each in (query, key, value)),
            allowed,
            scale=scale,
            enable_gqa=True,
        )
        return output.transpose(0, 1), None, None


@pytest.fixture
def flash(monkeypatch):
    import torch.nn.attention.varlen

    stand_in = Flash()
    monkeypatch.setattr(torch.ops.torch_attn, "_varlen_attn", stand_in)
    monkeypatch.setattr(interface, "_DEVICES_WITH_KERNELS", ("cpu",))
    kernels._first_that_works.cache_clear()
    yield stand_in
    kernels._first_that_works.cache_clear()


def difference(model, flash):
    """Between a flat batch's logits and each sequence's alone. Only that batch's calls are kept."""
    untouched = copy.deepcopy(model)
    packs = generated_packs(labels=lambda tokens: tokens)[:3]
    batch = collator_for(unpad(model), packs)(packs)
    del batch["packing"]
    flash.calls.clear()
    sequences = batch["input_ids"].split(batch["cu_seq_lens_q"].diff().tolist(), 1)
    alone = torch.cat([untouched(tokens).logits for tokens in sequences], 1)
    return (model(**batch).logits - alone).abs().max()


@pytest.mark.parametrize("family", ["llama", "mistral", "bert", "modernbert"])
def test_each_layer_makes_one_call(flash, family):
    assert difference(tiny(family, initializer_range=0.2), flash) < 1e-4
    assert len(flash.calls) == 2


@pytest.mark.parametrize(("takes_groups", "key_heads"), [(True, 1), (False, 2)])
def test_keys_are_repeated_only_for_a_kernel_that_needs_it(flash, takes_groups, key_heads):
    flash.takes_groups = takes_groups
    assert difference(tiny("llama", num_key_value_heads=1), flash) < 1e-5
    assert flash.calls == [(2, key_heads)] * 2


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_shared_starts_take_one_call_too(flash, family):
    ours, theirs = twins(tiny(family, initializer_range=0.2))
    assert_same(ours, theirs, padded_batch("left"))
    flash.calls.clear()
    ours(**padded_batch())
    assert len(flash.calls) == 2
    assert token_counts(ours).computed < token_counts(ours).real


def test_a_kernel_that_computes_something_else_is_not_used(flash):
    flash.is_broken = True
    assert difference(tiny("mistral", initializer_range=0.2), flash) < 1e-4
    assert not flash.calls


def test_dropout_goes_to_nested_tensors(flash, monkeypatch):
    dropouts = []

    def jagged(*arguments):
        dropouts.append(arguments[-1])
        return kernels.jagged(*arguments)

    monkeypatch.setitem(kernels.KERNELS, "jagged", jagged)
    model = tiny("bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=1e-8).train()
    assert difference(model, flash) < 1e-5
    assert not flash.calls
    assert dropouts[-2:] == [1e-8] * 2


def test_a_flat_batch_compiles_as_one_graph_for_all_shapes(monkeypatch):
    """With PyTorch's own operator, which a compiler sees only the shapes of."""
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return lambda *_: pytest.fail("the graph is only traced")

    model = unpad(tiny("mistral", num_key_value_heads=1)).train()
    monkeypatch.setattr(interface, "_DEVICES_WITH_KERNELS", ("cpu",))
    monkeypatch.setattr(kernels, "_first_that_works", lambda needs: "variable length")
    torch.compiler.reset()
    compiled = torch.compile(model, backend=record, fullgraph=True)
    packs = generated_packs()
    for start in range(6):
        batch = FlatCollator()(packs[3 * start : 4 * start + 2])
        del batch["packing"]
        with pytest.raises(pytest.fail.Exception):
            compiled(**batch)
    assert 0 < len(graphs) <= 3
    assert all("varlen_attn" in graph.code for graph in graphs)
