"""`verify` must raise where a plain comparison of logits differs, and only there."""

import contextlib
import copy
import random

import numpy as np
import pytest
import torch
import transformers
from model_families import VOCABULARY, WINDOW, generated_packs, largest_difference, tiny

import mlpack
from mlpack import MlpackError
from mlpack.torch import (
    BertCollator,
    CausalCollator,
    FlatCollator,
    PackedDataset,
    collator_for,
    verify,
)

pytestmark = pytest.mark.slow

ROWS = BertCollator(max_length=64)
WRONG = [
    ("mpt", FlatCollator(), "changes the output of another"),
    ("lfm2", FlatCollator(), "changes the output of another"),
    ("roberta", ROWS, "the positions"),
    ("modernbert", ROWS, "local window|the mask"),
    ("mistral", CausalCollator(), "local window|the mask"),
]


@pytest.fixture(scope="module")
def packs():
    return generated_packs()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("family", "collator", "reason"), WRONG)
def test_a_wrong_collator_is_refused(packs, family, collator, reason, dtype):
    model = tiny(family, "eager")
    assert largest_difference(model, collator, packs[:2]) > 1e-5
    if hasattr(collator, "mask_dtype"):
        collator = type(collator)(**vars(collator) | {"mask_dtype": dtype})
    with pytest.raises(MlpackError, match=f"({reason}).*collator_for"):
        verify(model.to(dtype), collator, packs)


@pytest.mark.parametrize("family", ["mixtral", "modernbert", "roberta"])
@pytest.mark.parametrize("is_small", [True, False])
def test_half_precision_raises_no_false_alarm(packs, family, is_small, monkeypatch):
    if not is_small:
        monkeypatch.setattr("mlpack.training.verify.runner._MOST_WIDENED", 0)
    model = tiny(family).to(torch.bfloat16)
    collator = collator_for(model, packs)
    assert largest_difference(model, collator, packs[:4]) < 0.01
    assert (verify(model, collator, packs).tolerance < 1e-4) == is_small


def test_a_window_counts_only_where_a_sequence_passes_it():
    model = tiny("modernbert", local_attention=700, max_position_embeddings=1024)
    collator = BertCollator(max_length=640)
    assert verify(model, collator, generated_packs(300, 640)).longest > 250
    with pytest.raises(MlpackError, match=r"short batch was equal.*local window"):
        verify(model, collator, generated_packs(600, 640))


def test_a_flat_row_is_tried_past_the_models_positions(packs):
    """GPT-Neo's stored mask is as wide as its positions, and a flat row is wider."""
    model = tiny("gpt_neo", "eager", attention_types=[[["global"], 2]], window_size=WINDOW)
    assert isinstance(collator_for(model, packs), CausalCollator)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_and_the_random_state_are_left_alone(packs, dtype):
    model = tiny("gpt2").to(dtype).train()
    model.transformer.h[0].eval()
    model.transformer.wte.requires_grad_(False)
    before = copy.deepcopy(model)
    states = torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()
    with torch.inference_mode():
        collator_for(model, packs)
    assert [each.training for each in model.modules()] == [m.training for m in before.modules()]
    for now, then in zip(model.parameters(), before.parameters(), strict=True):
        assert torch.equal(now, then) and now.dtype == dtype
        assert now.grad is None and now.requires_grad == then.requires_grad
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1].tolist(), random.getstate()) == states[1:]
    assert not model.transformer.wte._forward_hooks


class Convolution(torch.nn.Module):
    """A model of a user's own, whose convolution stops at the boundaries in `seq_idx`."""

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, 8)

    def forward(self, input_ids, seq_idx=None, **_):
        hidden = self.embedding(input_ids)
        earlier = torch.nn.functional.pad(hidden, (0, 0, 1, -1))
        if seq_idx is not None:
            earlier = earlier * (seq_idx == seq_idx.roll(1, 1))[..., None]
        return hidden + 1e-9 * earlier


def test_a_leak_below_rounding_is_found_and_mended(packs):
    with pytest.raises(MlpackError, match="changes the output of another"):
        verify(Convolution(), FlatCollator(), packs)
    assert collator_for(Convolution(), packs) == FlatCollator(seq_idx=True)


def test_a_label_may_not_cross_a_boundary(packs):
    def careless(rows):
        batch = FlatCollator()(rows)
        return batch | {"labels": batch["input_ids"]}

    with pytest.raises(MlpackError, match=r"careless: .* predict the first token of the next"):
        verify(tiny("llama"), careless, packs)


def test_a_tagger_keeps_its_first_labels():
    packs = generated_packs(labels=lambda tokens: [token % 2 for token in tokens])
    model = tiny("bert", head=transformers.AutoModelForTokenClassification)
    with pytest.raises(MlpackError, match="loses its first label"):
        verify(model, FlatCollator(), packs)
    batch = collator_for(model, packs)(packs[:1])
    assert batch["labels"][0, : len(packs[0]["labels"])].tolist() == packs[0]["labels"]


def test_stored_segments_must_reach_a_model_that_has_them():
    packs = generated_packs(token_type_ids=lambda tokens: [token % 2 for token in tokens])
    with pytest.raises(MlpackError, match="the segments"):
        verify(tiny("bert"), FlatCollator(), packs)
    assert isinstance(collator_for(tiny("bert"), packs), BertCollator)


def test_stored_positions_from_zero_move_to_the_first_position():
    packs = generated_packs(position_ids=lambda tokens: list(range(len(tokens))))
    model = tiny("roberta")
    assert largest_difference(model, collator_for(model, packs), packs[:4]) < 2e-6


def test_berts_own_data(bert):
    mlpack.pack(bert, "packed", seed=0)
    dataset = PackedDataset("packed")
    config = {"vocab_size": 30522, "hidden_size": 8, "max_position_embeddings": 512}
    model = tiny("bert", head=transformers.AutoModelForPreTraining, **config)
    assert collator_for(model, dataset) == BertCollator(max_length=dataset.max_length, pad_id=1)


def test_a_hugging_face_data_set(packs):
    import datasets

    result = verify(tiny("llama"), FlatCollator(), datasets.Dataset.from_list(packs))
    assert result.longest == max(max(pack["seq_lengths"]) for pack in packs)


def test_what_no_collator_can_mend_says_why(packs):
    classifier = tiny("bert", head=transformers.AutoModelForSequenceClassification)
    with pytest.raises(MlpackError, match=r"pools a row.*padded batches"):
        collator_for(classifier, packs)
    with pytest.raises(MlpackError, match=r"tokens alone.*vocabulary"):
        collator_for(tiny("llama", vocab_size=8), packs)
    with pytest.raises(MlpackError, match=r"changes the output of another.*padded batches"):
        collator_for(tiny("mamba", "eager"), packs)
    with pytest.raises(MlpackError, match="no packs"):
        verify(tiny("llama"), FlatCollator(), [])
    with pytest.raises(MlpackError, match="no seq_lengths"):
        verify(tiny("llama"), FlatCollator(), [{"input_ids": [4, 5]}])


def test_causal_rows_survive_empty_packs(packs):
    empty = {name: [] for name in ("input_ids", "seq_lengths", "sample_ids")}
    model = tiny("mpt", "eager")
    pack = {name: packs[0][name] for name in empty}
    losses = []
    for rows in ([pack], [pack, empty]):
        batch = CausalCollator()(rows)
        del batch["packing"]
        losses.append(model(**batch).loss)
    assert torch.allclose(*losses)
    assert CausalCollator()([empty])["labels"].tolist() == [[-100]]


def test_a_decoder_gets_the_segments_that_it_takes():
    packs = generated_packs(token_type_ids=lambda tokens: [token % 2 for token in tokens])
    model = tiny("gpt2")
    with pytest.raises(MlpackError, match="the segments"):
        verify(model, FlatCollator(), packs)
    batch = collator_for(model, packs)(packs[:1])
    assert batch["token_type_ids"].tolist() == [packs[0]["token_type_ids"]]
    assert "token_type_ids" not in collator_for(model, packs, ignore="token_type_ids")(packs[:1])
    assert "token_type_ids" not in collator_for(tiny("llama"), packs)(packs[:1])


def test_a_causal_tagger_keeps_its_first_labels():
    packs = generated_packs(labels=lambda tokens: [token % 2 for token in tokens])
    model = tiny("llama", head=transformers.AutoModelForTokenClassification)
    assert collator_for(model, packs)(packs[:1])["labels"].tolist() == [packs[0]["labels"]]


def test_a_leak_behind_a_gate_that_starts_shut_is_found(packs):
    class Gated(Convolution):
        def __init__(self):
            super().__init__()
            self.gate = torch.nn.Parameter(torch.zeros(()))

        def forward(self, input_ids, **_):
            hidden = self.embedding(input_ids)
            return hidden + self.gate * hidden.cumsum(1)

    model = Gated()
    with pytest.raises(MlpackError, match="changes the output of another"):
        verify(model, FlatCollator(), packs)
    assert model.gate == 0


def test_positions_that_are_scaled_for_the_whole_batch():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0}
    model = tiny("llama", max_position_embeddings=320, rope_parameters=rope, initializer_range=0.2)
    assert verify(model, FlatCollator(), generated_packs(300, 640)).difference < 1e-5
    with pytest.raises(MlpackError, match="length of the row"):
        verify(model, FlatCollator(), generated_packs(600, 640))


def test_a_collator_may_mask_tokens_at_random(packs):
    def masking(rows):
        batch = ROWS(rows)
        is_masked = torch.rand(batch["input_ids"].shape) < 0.15
        batch["labels"] = batch["input_ids"].where(is_masked, -100)
        batch["input_ids"] = batch["input_ids"].masked_fill(is_masked, 0)
        return batch

    def reversing(rows):
        batch = ROWS(rows)
        return batch | {"input_ids": batch["input_ids"].flip(1)}

    torch.manual_seed(0)
    assert verify(tiny("bert"), masking, packs).difference < 1e-5
    with pytest.raises(MlpackError, match="not the packs' tokens"):
        verify(tiny("bert"), reversing, packs)


def test_an_encoder_on_very_short_packs():
    assert isinstance(collator_for(tiny("bert"), generated_packs(2, 4)), BertCollator)


@pytest.mark.parametrize("rounding", ["autocast", "matmul"])
def test_coarser_arithmetic_on_float32_weights_raises_no_false_alarm(packs, rounding, monkeypatch):
    """The second stands for TF32: products round their inputs, and no dtype shows it."""
    monkeypatch.setattr("mlpack.training.verify.runner._MOST_WIDENED", -1)
    linear = torch.nn.functional.linear
    if rounding == "matmul":
        monkeypatch.setattr(
            torch.nn.functional,
            "linear",
            lambda values, *rest: linear(values.half().float(), *rest),
        )
    with torch.autocast("cpu", enabled=rounding == "autocast"):
        result = verify(tiny("llama", initializer_range=0.2), FlatCollator(), packs)
    assert 1e-3 < result.tolerance < 0.5


def test_autocast_inside_the_model_hides_no_fault(packs):
    model = tiny("mistral")
    model.forward = torch.autocast("cpu")(model.forward)  # as Accelerate does
    assert verify(model, FlatCollator(), packs).tolerance < 1e-4
    with pytest.raises(MlpackError, match="differ by"):
        verify(model, CausalCollator(), packs)


@pytest.mark.parametrize("longest", [49, 200])
def test_no_index_past_a_table_is_ever_looked_up(longest, monkeypatch):
    """On CUDA, that would end the process."""
    look_up = torch.embedding
    excesses = []

    def watched(table, indices, *rest):
        excesses.append(int(indices.max()) - len(table))
        return look_up(table, indices, *rest)

    monkeypatch.setattr(torch, "embedding", watched)
    with contextlib.suppress(MlpackError):
        collator_for(tiny("gpt_neo", "eager", pad_token_id=95), generated_packs(longest, 200))
    assert max(excesses) < 0


def test_shards_that_look_like_plain_weights_get_no_stand_ins():
    """As under DeepSpeed's ZeRO-3, each weight is empty but for the time of its use."""

    def gather(module, _):
        module.weight.data = whole[module]

    def release(module, *_):
        module.weight.data = whole[module].new_empty(0)

    model = tiny("llama").to(torch.bfloat16).requires_grad_(False)
    embedding = model.get_input_embeddings()
    whole = {embedding: embedding.weight.data}
    embedding.register_forward_pre_hook(gather)
    embedding.register_forward_hook(release)
    release(embedding)
    assert verify(model, FlatCollator(), generated_packs()).tolerance > 1e-3
