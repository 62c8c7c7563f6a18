"""Flat rows under `unpad`, against the untouched model on each sequence alone."""

import copy
import subprocess
import sys

import pytest
import torch
import transformers
from model_families import VOCABULARY, generated_packs, tiny
from tiny_trainers import flat
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mlpack import MlpackError
from mlpack.hf import unpad
from mlpack.torch import FlatCollator, collator_for

pytestmark = pytest.mark.slow

CASES = {
    "grouped keys": ("llama", "sdpa", {"num_key_value_heads": 1}),
    "causal window": ("mistral", "sdpa", {}),
    "soft cap": ("gemma2", "eager", {"attn_logit_softcapping": 0.5}),
    "sinks": ("gpt_oss", "eager", {}),
    "bidirectional": ("bert", "sdpa", {}),
    "bidirectional window": ("modernbert", "sdpa", {}),
}


def labelled_packs(**options):
    return generated_packs(labels=lambda tokens: [-100, *tokens[1:]], **options)


def inputs_of(model, packs):
    batch = collator_for(model, packs)(packs)
    del batch["packing"]
    return batch


def gradient_of(model, loss):
    model.zero_grad()
    loss.backward()
    return flat(each.grad for each in model.parameters() if each.grad is not None)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        sizes = [each.numel() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.size = max([self.size, *sizes])
        return result


@pytest.mark.parametrize(("family", "attention", "settings"), CASES.values(), ids=CASES)
def test_loss_and_gradients_are_the_unpacked_ones_at_less_than_the_rows_square(
    family, attention, settings
):
    settings |= {"initializer_range": 0.2}
    ours, theirs = unpad(tiny(family, attention, **settings)), tiny(family, attention, **settings)
    batch = inputs_of(ours, labelled_packs())
    with LargestTensor() as largest:
        loss = ours(**batch).loss
        gradient = gradient_of(ours, loss)
    assert largest.size < batch["input_ids"].numel() ** 2 / 4

    lengths = batch["cu_seq_lens_q"].diff().tolist()
    sequences = zip(
        batch["input_ids"].split(lengths, 1), batch["labels"].split(lengths, 1), strict=True
    )
    sums = [
        theirs(tokens, labels=labels).loss * (len(tokens[0]) - 1) for tokens, labels in sequences
    ]
    expected = sum(sums) / (sum(lengths) - len(lengths))
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient, gradient_of(theirs, expected), rtol=1e-4, atol=1e-5)


def test_asking_for_the_attentions_keeps_the_sequences_apart():
    model = unpad(tiny("llama", "eager"))
    batch = inputs_of(model, labelled_packs()[:2])
    del batch["use_cache"]
    torch.testing.assert_close(model(**batch, output_attentions=True).logits, model(**batch).logits)


def test_dropout_in_attention_applies():
    model = unpad(tiny("bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.5))
    batch = inputs_of(model, labelled_packs()[:2])
    assert torch.equal(model(**batch).logits, model(**batch).logits)
    assert not torch.equal(model.train()(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointed_layers_see_the_boundaries_again(reentrant):
    model = unpad(tiny("mistral")).train()
    batch = inputs_of(model, labelled_packs()[:3])
    expected = gradient_of(model, model(**batch).loss)
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    torch.testing.assert_close(gradient_of(model, model(**batch).loss), expected)


def test_autocast_leaves_no_mix_of_precisions():
    model = unpad(tiny("mistral"))
    batch = inputs_of(model, labelled_packs()[:3])
    with torch.autocast("cpu"):
        loss = model(**batch).loss
    torch.testing.assert_close(loss, model(**batch).loss, rtol=0.01, atol=0)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_is_as_before(attention, cache):
    theirs = tiny("mistral", attention, initializer_range=0.2)
    ours = unpad(copy.deepcopy(theirs))
    prompts = torch.randint(4, VOCABULARY, (3, 12))
    mask = (torch.arange(12) >= torch.tensor([[0], [5], [9]])).long()
    options = {"attention_mask": mask, "max_new_tokens": 6, "cache_implementation": cache}
    assert torch.equal(ours.generate(prompts, **options), theirs.generate(prompts, **options))


def test_a_saved_model_loads_without_mlpack():
    unpad(tiny("llama")).save_pretrained("saved")
    code = (
        "import sys, transformers; "
        "model = transformers.AutoModelForCausalLM.from_pretrained('saved'); "
        "assert model.config._attn_implementation == 'sdpa' and 'mlpack' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_refused_model_is_left_as_it_was_and_the_cost_is_told():
    model = tiny("lfm2")
    tokens = torch.randint(4, VOCABULARY, (2, 9))
    before = model(tokens).logits
    with pytest.raises(MlpackError, match="costs the square"):
        unpad(model)
    assert model.config._attn_implementation == "sdpa"
    assert torch.equal(model(tokens).logits, before)


def test_flash_attention_is_kept_and_gets_no_mask(monkeypatch):
    """The stand-in is as strict as the real kernel: half precision, boundaries and no mask."""

    def flash(module, query, key, value, attention_mask, cu_seq_lens_q=None, **_):
        assert attention_mask is None or attention_mask.ndim == 2
        assert value.dtype == torch.bfloat16
        sizes = [query.shape[2]] if cu_seq_lens_q is None else cu_seq_lens_q.diff().tolist()
        parts = zip(*(each.split(sizes, 2) for each in (query, key, value)), strict=True)
        attend = torch.nn.functional.scaled_dot_product_attention
        outputs = [attend(*own, is_causal=module.is_causal) for own in parts]
        return torch.cat(outputs, 2).transpose(1, 2), None

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "flash_attention_2", flash)
    for family in ("llama", "bert"):
        model = tiny(family)  # its weights are in float32, so it trains under autocast
        model.config._attn_implementation = "flash_attention_2"
        assert isinstance(collator_for(model, labelled_packs()), FlatCollator)
        assert unpad(model).config._attn_implementation == "flash_attention_2"
    with pytest.raises(MlpackError, match="takes no mask"):
        collator_for(model, generated_packs())


def test_compiling_stops_after_the_first_few_shapes():
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph.forward

    model, packs = unpad(tiny("llama")).train(), labelled_packs()
    collator = collator_for(model, packs)
    compiled = torch.compile(model, backend=count)
    counts = []
    for start in range(0, 16, 2):
        batch = collator(packs[start : start + 2 + start % 3])
        del batch["packing"]
        torch.testing.assert_close(compiled(**batch).loss, model(**batch).loss)
        counts.append(len(graphs))
    assert 0 < counts[3] == counts[-1]
