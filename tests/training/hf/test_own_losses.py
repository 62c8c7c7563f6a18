"""The loss that will train is verified, and the head skips only what nobody reads."""

import copy

import pytest
import torch
from model_families import tiny
from peft import LoraConfig, get_peft_model
from small_tokenizers import from_hub
from tiny_chats import chat_rows, seeded_model, with_labels
from tiny_trainers import (
    LABELLED,
    SETTINGS,
    Gradients,
    assert_as_unpacked,
    build,
    in_memory,
    unpacked_loss,
)
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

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


@pytest.mark.parametrize("loss", [mean_over_rows, sum_over_labels])
def test_a_loss_is_verified_on_labels_wherever_the_data_has_them(loss):
    trainer = with_loss(loss)
    untrained = {"input_ids": [9] * 40, "labels": [-100] * 40}
    rows = [{name: row[name] + untrained[name] for name in row} for row in LABELLED]
    trainer.train_dataset = in_memory(rows)
    with pytest.raises(MlpackError, match="not the unpacked run's"):
        attach(trainer).train()


def test_a_real_model_in_half_precision_hides_no_wrong_loss():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = from_hub(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, num_hidden_layers=8)
    text = (
        "The generated sentence number {} says that packing must not change what a model learns. "
    )
    rows = [tokenizer(text.format(number) * 2)["input_ids"] for number in range(8)]

    def begin(loss):
        trainer = with_loss(loss, model)
        trainer.train_dataset = in_memory([{"input_ids": row} for row in rows])
        return next(iter(attach(trainer).get_train_dataloader()))

    assert "cu_seq_lens_q" in begin(mean_over_labels)
    with pytest.raises(MlpackError, match="off that of the unpacked batch"):
        begin(mean_over_rows)


def test_a_loss_is_verified_as_in_training_and_its_logs_are_left_out():
    def careless_in_training(model, inputs):
        return (only_the_tokens if model.training else mean_over_labels)(model, inputs)

    def logging(model, inputs):
        trainer.log({"calls": 1})
        return mean_over_labels(model, inputs)

    with pytest.raises(MlpackError, match="changes the output of another"):
        attach(with_loss(careless_in_training)).train()
    trainer = attach(with_loss(logging))
    trainer.train()
    assert sum("calls" in log for log in trainer.state.log_history) == 4


class DropsBoundaries(Trainer):
    def _prepare_inputs(self, inputs):
        return {name: inputs[name] for name in ("input_ids", "labels", "packing")}


class DropsThemForItsTeacher(Trainer):
    def __init__(self, model, *args, **kwargs):
        super().__init__(model, *args, **kwargs)
        self.teacher = copy.deepcopy(model)

    def compute_loss(self, model, inputs, num_items_in_batch=None):
        distance = (
            (model(**inputs).logits - self.teacher(inputs["input_ids"]).logits).square().mean()
        )
        return mean_over_labels(model, inputs) + self.state.global_step * distance


class DropsThemInEvaluation(Trainer):
    def prediction_step(self, model, inputs, *_):
        return only_the_tokens(model, inputs), None, None


@pytest.mark.parametrize("kind", [DropsBoundaries, DropsThemForItsTeacher, DropsThemInEvaluation])
def test_no_step_may_lose_the_boundaries(kind):
    args = TrainingArguments(**SETTINGS, eval_strategy="epoch")
    trainer = kind(seeded_model(), args, train_dataset=in_memory(), eval_dataset=in_memory())
    with pytest.raises(MlpackError, match="without its boundaries"):
        attach(trainer).train()


def test_a_teacher_that_the_trainer_does_not_hold_is_watched_too():
    teacher = seeded_model()

    def with_a_weight_that_starts_at_zero(model, inputs):
        distance = (model(**inputs).logits - teacher(inputs["input_ids"]).logits).square().mean()
        return mean_over_labels(model, inputs) + trainer.state.global_step * distance

    trainer = attach(with_loss(with_a_weight_that_starts_at_zero))
    with pytest.raises(MlpackError, match="without its boundaries"):
        trainer.train()


def test_a_sound_prediction_step_of_ones_own_gives_the_unpacked_loss():
    class OwnStep(Trainer):
        def prediction_step(self, model, inputs, *_):
            del inputs["packing"]
            return model(**inputs).loss.detach(), None, None

    trainer = attach(
        OwnStep(seeded_model(), TrainingArguments(**SETTINGS), train_dataset=in_memory())
    )
    expected = unpacked_loss(seeded_model(), LABELLED).item()
    assert trainer.evaluate(in_memory())["eval_loss"] == pytest.approx(expected, rel=1e-5)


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
    with pytest.raises(MlpackError, match="without its boundaries"):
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
