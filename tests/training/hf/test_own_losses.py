"""The loss that will train is verified, and the head skips only what nobody reads."""

import pytest
import torch
from model_families import tiny
from peft import LoraConfig, get_peft_model
from tiny_chats import chat_rows, seeded_model, with_labels
from tiny_trainers import (
    LABELLED,
    SETTINGS,
    Gradients,
    assert_as_unpacked,
    build,
    in_memory,
)
from torch.nn.functional import cross_entropy
from transformers import Trainer, TrainerCallback, TrainingArguments

from mlpack import MlpackError
from mlpack.hf import SFTTrainer, attach

pytestmark = pytest.mark.slow


def token_losses(logits, labels):
    return cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="none")


def mean_over_labels(model, inputs):
    labels = inputs.pop("labels")
    return token_losses(model(**inputs).logits, labels).sum() / (labels != -100).sum().clamp(min=1)


def only_the_tokens(model, inputs):
    return mean_over_labels(model, {name: inputs[name] for name in ("input_ids", "labels")})


def positions_left_out(model, inputs):
    return mean_over_labels(model, inputs | {"position_ids": None})


def mean_over_rows(model, inputs):
    labels = inputs.pop("labels")
    return (token_losses(model(**inputs).logits, labels).sum(1) / (labels != -100).sum(1)).mean()


def sum_over_labels(model, inputs):
    labels = inputs.pop("labels")
    return token_losses(model(**inputs).logits, labels).sum()


def with_loss(loss, model=None, callbacks=None, **settings):
    class OwnLoss(Trainer):
        def compute_loss(self, model, inputs, num_items_in_batch=None):
            return loss(model, inputs)

    args = TrainingArguments(**SETTINGS | settings)
    return OwnLoss(model or seeded_model(), args, train_dataset=in_memory(), callbacks=callbacks)


def spied(forward, has_logits):
    def spy(**inputs):
        outputs = forward(**inputs)
        has_logits.append(outputs.logits.ndim == 3)
        return outputs

    return spy


def rows_at_head(trainer):
    """How many tokens the head runs on, in each batch of training."""
    sizes = []

    def note(module, arguments):
        if module.training:
            sizes.append(arguments[0].shape[1])

    trainer.model.get_output_embeddings().register_forward_pre_hook(note)
    return sizes


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (only_the_tokens, "changes the output of another"),
        (mean_over_rows, "off that of the unpacked batch"),
        (sum_over_labels, "it is a sum"),
    ],
)
def test_a_loss_that_packs_would_change_is_refused_before_a_step(loss, reason, bf16):
    trainer = attach(with_loss(loss, seeded_model(initializer_range=0.02), bf16=bf16))
    with pytest.raises(MlpackError, match=rf"{reason}.*model\(\*\*inputs\)"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_lost_positions_are_found_where_they_matter():
    trainer = with_loss(positions_left_out, seeded_model("bert"))
    trainer.train_dataset = in_memory(LABELLED)
    with pytest.raises(MlpackError, match="off that of the unpacked batch"):
        attach(trainer).train()


def test_a_sound_loss_of_ones_own_trains_as_unpacked_and_gets_all_logits():
    gradients = Gradients()
    trainer = attach(with_loss(mean_over_labels, callbacks=[gradients]), "trace")
    sizes = rows_at_head(trainer)
    trainer.train()
    assert_as_unpacked(
        seeded_model(), LABELLED, "trace", trainer.state.log_history, gradients.steps
    )
    assert sum(sizes) >= sum(len(row["input_ids"]) for row in LABELLED)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_the_head_runs_on_the_trained_tokens_alone(kind):
    trainer = attach(build(kind, in_memory(LABELLED)))
    sizes = rows_at_head(trainer)
    trainer.train()
    labels = sum(label != -100 for row in LABELLED for label in row["labels"])
    assert sum(sizes) == labels + len(sizes)  # and one spare place in each batch


@pytest.mark.parametrize(
    ("family", "attention", "settings", "is_chunked"),
    [
        ("phi", "sdpa", {}, True),  # its head has a bias
        ("gpt2", "sdpa", {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}, True),  # a tied one
        ("gemma2", "eager", {}, False),  # it caps its logits
        ("granite", "sdpa", {"logits_scaling": 1.01}, False),
    ],
)
def test_logits_come_a_chunk_at_a_time_where_that_changes_nothing(
    family, attention, settings, is_chunked, monkeypatch
):
    def model():
        return tiny(family, attention, vocab_size=260, **settings)

    monkeypatch.setattr("mlpack.training.hf.heads._CHUNK", 16)
    has_logits = []
    gradients = Gradients()
    trainer = attach(build("llama", in_memory(), model(), callbacks=[gradients]), "trace")
    monkeypatch.setattr(trainer.model, "forward", spied(trainer.model.forward, has_logits))
    trainer.train()
    assert has_logits[-1] != is_chunked
    assert_as_unpacked(model(), LABELLED, "trace", trainer.state.log_history, gradients.steps)


def test_a_compiled_model_trains_as_unpacked_and_is_not_compiled_at_each_step():
    class Count(TrainerCallback):
        def on_step_end(self, *_, **__):
            graphs.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])

    graphs = []
    rows = [with_labels(row) for row in chat_rows(50)]
    settings = {"torch_compile_backend": "eager", "gradient_accumulation_steps": 1}
    gradients = Gradients()
    trainer = build("llama", in_memory(rows), None, settings, callbacks=[Count(), gradients])
    attach(trainer, "trace", seed=0).train()
    assert len(graphs) > 7 and 0 < graphs[3] == graphs[-2]
    assert_as_unpacked(seeded_model(), rows, "trace", trainer.state.log_history, gradients.steps)


def test_trl_keeps_its_own_head_and_is_not_asked_for_outputs():
    class WithoutOutputs(SFTTrainer):
        def compute_loss(self, model, inputs, num_items_in_batch=None):
            return super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)

    trainer = build("sft", in_memory())
    trainer.__class__ = WithoutOutputs
    sizes = rows_at_head(attach(trainer))
    assert trainer.train().global_step == 2
    assert not sizes


def test_a_loss_that_would_pass_verification_by_is_refused():
    class OwnStep(Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            loss = only_the_tokens(model, inputs)
            loss.backward()
            return loss.detach()

    trainer = OwnStep(seeded_model(), TrainingArguments(**SETTINGS), train_dataset=in_memory())
    with pytest.raises(MlpackError, match="does not call `compute_loss`"):
        attach(trainer).train()
    trainer = build("llama", in_memory())
    trainer.compute_loss = only_the_tokens
    with pytest.raises(MlpackError, match="Override it in a subclass"):
        attach(trainer)


@pytest.mark.parametrize("kind", ["llama", "sft"])
def test_lora_trains_as_unpacked(kind):
    def adapted():
        return get_peft_model(seeded_model(), LoraConfig(task_type="CAUSAL_LM", r=4))

    gradients = Gradients()
    trainer = attach(build(kind, in_memory(), adapted(), callbacks=[gradients]), "trace")
    trainer.train()
    assert_as_unpacked(adapted(), LABELLED, "trace", trainer.state.log_history, gradients.steps)
    assert torch.count_nonzero(gradients.steps[-1]) == len(gradients.steps[-1])
