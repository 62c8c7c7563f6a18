"""Padded batches under `unpad`, against the untouched model."""

import copy
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from model_families import tiny
from padded_batches import PAD, assert_same, padded_batch, twins
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModel, AutoModelForSequenceClassification

from mlpack import MlpackError
from mlpack.hf import token_counts, undo_unpad, unpad

pytestmark = pytest.mark.slow

GIVEN, REAL, SHARED = 150, 100, 76  # the tokens of `padded_batch`
SIDES = ("right", "left")


def llama(**settings):
    return tiny("llama", initializer_range=0.2, **settings)


def with_labels(batch):
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def computed(model, batch):
    """The tokens that the first layer really gets."""
    sizes = []
    layer = next(each for each in model.modules() if "Norm" in type(each).__name__)
    with layer.register_forward_pre_hook(
        lambda _, inputs: sizes.append(inputs[0].shape[:-1].numel())
    ):
        model(**batch)
    return sizes[0]


@pytest.mark.parametrize("side", SIDES)
def test_the_counts_are_what_the_layers_get(side):
    model = unpad(llama())
    assert computed(model, padded_batch(side)) == SHARED
    assert token_counts(model) == (GIVEN, REAL, SHARED)
    assert computed(unpad(tiny("bert")), padded_batch(side)) == REAL


def embedded(model, batch):
    embeddings = model.get_input_embeddings()(batch.pop("input_ids")).detach()
    return batch | {"inputs_embeds": embeddings}


EXTRAS = {
    "embeddings": embedded,
    "positions": lambda _, batch: batch | {"position_ids": (torch.arange(30) * 3 % 50)[None]},
    "positions by row": lambda _, batch: (
        batch | {"position_ids": torch.arange(150).view(5, 30) % 70}
    ),
    "segments": lambda _, batch: batch | {"token_type_ids": torch.arange(150).view(5, 30) % 7 // 4},
    "hidden states": lambda _, batch: batch | {"output_hidden_states": True},
    "a tuple": lambda _, batch: batch | {"return_dict": False},
}


@pytest.mark.parametrize("extra", EXTRAS.values(), ids=EXTRAS)
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("family", ["gpt2", "roberta", "bert"])
def test_other_inputs_and_outputs(family, side, extra):
    ours, theirs = twins(tiny(family, initializer_range=0.2))
    assert_same(ours, theirs, extra(theirs, padded_batch(side)))
    assert token_counts(ours).computed <= REAL


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("head", [AutoModel, AutoModelForSequenceClassification])
@pytest.mark.parametrize("family", ["llama", "bert", "albert", "modernbert"])
def test_pooled_outputs(family, head, side):
    ours, theirs = twins(tiny(family, head=head, initializer_range=0.2))
    assert_same(ours, theirs, padded_batch(side))
    assert side == "left" or token_counts(ours).computed <= REAL


def test_a_head_that_pools_by_another_padding_token_runs_as_before():
    ours, theirs = twins(llama(head=AutoModelForSequenceClassification, pad_token_id=None))
    for padding_id, tokens in ((PAD, SHARED), (PAD + 1, GIVEN)):
        ours.config.pad_token_id = theirs.config.pad_token_id = padding_id
        assert_same(ours, theirs, padded_batch())
        assert computed(ours, padded_batch()) == tokens


def test_a_routers_loss_counts_every_real_token():
    ours, theirs = twins(tiny("mixtral", output_router_logits=True, router_aux_loss_coef=1.0))
    losses = [model(**with_labels(padded_batch())).loss for model in (ours, theirs)]
    torch.testing.assert_close(*losses)
    assert token_counts(ours).computed == SHARED


def with_a_gap(batch):
    batch["attention_mask"][0, 5:9] = 0
    return batch


def with_square_mask(batch):
    return batch | {"attention_mask": torch.ones(5, 1, 30, 30, dtype=torch.bool).tril()}


UNCHANGED = {
    "labels on padding": padded_batch() | {"labels": padded_batch()["input_ids"]},
    "a label just after padding": with_labels(padded_batch("left")),
    "a gap in the mask": with_a_gap(padded_batch()),
    "a 4-D mask": with_square_mask(padded_batch()),
    "attentions": padded_batch() | {"output_attentions": True},
    "a cache": padded_batch() | {"use_cache": True},
    "an unknown tensor": padded_batch() | {"pixel_values": torch.zeros(5, 3)},
    "an empty row": padded_batch(lengths=(30, 21, 26, 0)),
    "the last column alone": padded_batch() | {"logits_to_keep": 1},
    "nothing to remove": padded_batch(lengths=[30] * 5, shared=1),
}


@pytest.mark.parametrize("batch", UNCHANGED.values(), ids=UNCHANGED)
def test_what_cannot_be_flattened_runs_exactly_as_before(batch):
    ours, theirs = twins(llama(attention="eager"))
    found, expected = ours(**batch), theirs(**batch)
    assert found.keys() == expected.keys()
    assert torch.equal(found.logits, expected.logits)


@pytest.mark.parametrize("is_adapted_first", [True, False])
def test_lora_works_and_its_labels_are_seen(is_adapted_first):
    def adapted(model):
        torch.manual_seed(0)
        return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))

    ours = unpad(adapted(llama())) if is_adapted_first else adapted(unpad(llama()))
    assert_same(ours, adapted(llama()), with_labels(padded_batch()))
    assert token_counts(ours).computed == SHARED
    assert computed(ours, with_labels(padded_batch("left"))) == GIVEN


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: llama(attention_dropout=0.1), "attention_dropout"),
        (lambda: tiny("gpt2"), "drop"),
        (lambda: get_peft_model(llama(), LoraConfig(lora_dropout=0.1)), "lora_dropout"),
    ],
)
def test_dropout_stops_the_sharing_and_is_named(make, name):
    model = unpad(make()).train()
    with pytest.warns(UserWarning, match=f"share the noise of `.*{name}"):
        assert computed(model, padded_batch()) == REAL
    with warnings.catch_warnings(action="error"):
        assert computed(model.eval(), padded_batch()) == SHARED


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    ours, theirs = twins(tiny("mistral", initializer_range=0.2).train())
    ours.activation_checkpointing_enable({"use_reentrant": reentrant})
    assert_same(ours, theirs, padded_batch("left"))
    assert token_counts(ours).computed == SHARED


def test_a_copy_has_its_own_weights_and_counts_and_can_be_undone_alone():
    ours, theirs = twins(llama())
    reference = copy.deepcopy(ours)
    ours.model.norm.weight.data.zero_()
    assert_same(reference, theirs, padded_batch())
    assert (token_counts(reference).computed, token_counts(ours).computed) == (SHARED, 0)
    assert computed(undo_unpad(reference), padded_batch()) == GIVEN
    assert reference.config._attn_implementation == "sdpa"
    assert computed(ours, padded_batch()) == computed(unpad(reference), padded_batch()) == SHARED


def test_another_attention_that_is_chosen_later_gets_the_batch_as_it_is():
    ours, theirs = twins(llama())
    ours.set_attn_implementation("eager")
    assert_same(ours, theirs, padded_batch())
    assert computed(ours, padded_batch()) == GIVEN
    assert computed(unpad(ours), padded_batch()) == SHARED


def test_data_parallels_copy_runs_on_its_own_weights():
    replica = unpad(llama()).model._replicate_for_data_parallel()
    assert replica.forward.__self__ is replica


@torch.no_grad()
def test_a_cache_that_was_not_asked_for_still_goes_on():
    batch = padded_batch("left")
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, 1), value=1)
    logits = [
        model(torch.full((5, 1), 7), attention_mask=mask, cache=model(**batch).cache).logits
        for model in twins(llama())
    ]
    torch.testing.assert_close(*logits)


def test_a_loss_that_reads_the_padding_is_stopped():
    hidden = unpad(tiny("bert", head=AutoModel))(**padded_batch()).last_hidden_state
    with pytest.raises(
        MlpackError, match=r"reads the model's output at a masked place.*undo_unpad"
    ):
        hidden.mean(1).square().sum().backward()


def test_positions_that_are_scaled_by_the_widest_row_stay_so():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    ours, theirs = twins(llama(max_position_embeddings=24, rope_parameters=rope))
    batch = padded_batch()
    assert_same(ours, theirs, batch)
    wider = {name: torch.nn.functional.pad(values, (0, 20)) for name, values in batch.items()}
    assert_same(ours, theirs, wider)


def test_a_model_that_would_change_is_refused_with_the_reason():
    refusals = {
        "output at a masked place": tiny("bert", head=transformers.AutoModelForQuestionAnswering),
        "one row would change the output of another": tiny("lfm2"),
        "apply the mask by themselves": tiny("xglm", "eager"),
        "an encoder and a decoder": tiny("t5", "eager", transformers.AutoModelForSeq2SeqLM),
        "move it there before": llama().to("meta"),
        "no Hugging Face model": torch.nn.Linear(2, 2),
        "on each": torch.nn.ModuleList([llama(), llama()]),
    }
    for reason, model in refusals.items():
        with pytest.raises(MlpackError, match=reason):
            unpad(model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["llama", "gpt2", "roberta"])
def test_half_precision_raises_no_false_alarm_and_keeps_the_positions(family, dtype, monkeypatch):
    monkeypatch.setattr("mlpack.training.verify.runner._MOST_WIDENED", 0)
    ours, theirs = twins(tiny(family).to(dtype))
    assert_same(ours.float(), theirs.float(), padded_batch("left"))


def test_a_compiled_model_is_not_compiled_for_each_batch():
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    ours, theirs = twins(llama().train())
    compiled = torch.compile(ours, backend=count)
    counts = []
    for seed in range(7):
        batch = with_labels(padded_batch(lengths=(30 + seed, 21, 26 - seed, 9, 14), seed=seed))
        torch.testing.assert_close(compiled(**batch).loss, theirs(**batch).loss)
        counts.append(len(graphs))
    assert 0 < counts[2] == counts[-1]


def test_a_norm_that_bends_rotary_positions_once_it_is_trained_keeps_them():
    ours, theirs = twins(tiny("hunyuan_v1_dense", head_dim=16, initializer_range=0.2))
    assert_same(ours, theirs, padded_batch("left"))


def test_a_model_that_was_saved_whole_runs_and_can_be_unpadded_again():
    torch.save(unpad(llama()), "whole.pt")
    loaded = torch.load("whole.pt", weights_only=False)
    assert_same(loaded, llama(), padded_batch())
    assert computed(unpad(loaded), padded_batch()) == SHARED


def test_gradients_flow_through_a_cache_that_was_not_asked_for():
    prompts = padded_batch(lengths=[20] * 3)["input_ids"]
    gradients = []
    for model in twins(llama()):
        model(torch.full((3, 2), 7), cache=model(prompts).cache).logits.sum().backward()
        gradients.append(model.get_input_embeddings().weight.grad)
    torch.testing.assert_close(*gradients)


def test_such_a_cache_is_refused_once_the_model_has_changed():
    model = unpad(llama())
    cache = model(**padded_batch()).cache
    model.get_input_embeddings().weight.data.normal_()
    with pytest.raises(MlpackError, match="use_cache=True"):
        cache.get_seq_length()


def test_a_decoder_that_is_made_bidirectional_shares_no_more():
    ours, theirs = twins(llama())
    ours.config.is_causal = theirs.config.is_causal = False
    assert_same(ours, theirs, padded_batch())
    assert token_counts(ours).computed == REAL


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["trace", "export", "func"])
def test_a_traced_model_keeps_no_layout(way):
    class Logits(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, tokens, mask):
            return self.model(tokens, mask).logits

    ours, theirs = map(Logits, twins(tiny("bert", head=AutoModelForSequenceClassification)))
    example, other = (tuple(padded_batch(lengths=(30, each, 20)).values()) for each in (14, 29))
    if way == "func":
        found = torch.func.grad(lambda scale: (scale * ours(*other)).sum())(torch.ones(3, 2))
    else:
        traced = (
            torch.jit.trace(ours, example)
            if way == "trace"
            else torch.export.export(ours, example).module()
        )
        found = traced(*other)
    torch.testing.assert_close(found, theirs(*other))


def test_prompt_tuning_is_flattened_and_an_adapter_for_each_row_is_not():
    def tuned():
        return get_peft_model(
            llama(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        )

    ours, theirs = twins(tuned())
    losses = [model(**with_labels(padded_batch())).loss for model in (ours, theirs)]
    torch.testing.assert_close(*losses)
    assert token_counts(ours).computed == REAL + 5 * 3

    ours, theirs = twins(get_peft_model(llama(), LoraConfig(init_lora_weights=False)).eval())
    batch = padded_batch() | {"adapter_names": ["default", "__base__"] * 2 + ["default"]}
    assert torch.equal(ours(**batch).logits, theirs(**batch).logits)


def test_undoing_leaves_nothing_of_mlpack_in_the_model():
    torch.save(undo_unpad(unpad(llama())), "whole.pt")
    assert b"mlpack" not in Path("whole.pt").read_bytes()


def test_a_model_whose_gradients_alone_would_change_is_refused():
    def doubles_the_gradient_of_one_row(module, arguments, hidden):
        return 2 * hidden - hidden.detach() if len(hidden) == 1 else hidden

    model = llama()
    model.model.norm.register_forward_hook(doubles_the_gradient_of_one_row)
    with pytest.raises(MlpackError, match="its gradients would differ"):
        unpad(model)
