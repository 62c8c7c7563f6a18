"""`attach` in one process. The unpacked side is plain transformers."""

import json
from pathlib import Path

import chat_sft
import pytest
import torch
from datasets import Dataset
from helpers import read_rows
from model_families import generated_packs, tiny
from small_tokenizers import byte_tokenizer
from tiny_chats import SIZES, chat_rows, seeded_model, tiny_model, with_labels
from tiny_trainers import (
    CHATS,
    LABELLED,
    Gradients,
    assert_as_unpacked,
    build,
    flat,
    in_memory,
    stored,
    traced_steps,
    unpacked_loss,
)
from transformers import BertConfig, BertForPreTraining, Trainer, TrainerCallback

from mlpack import MlpackError
from mlpack.hf import attach
from mlpack.torch import BertCollator, CausalCollator, FlatCollator, PackedDataset, PackSampler

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*trains with masks")]


def train_as_unpacked(kind, data, rows, **options):
    gradients = Gradients()
    trainer = attach(build(kind, data, callbacks=[gradients], **options), "trace", seed=0)
    trainer.train()
    model = seeded_model("bert" if kind == "bert" else "llama")
    assert_as_unpacked(model, rows, "trace", trainer.state.log_history, gradients.steps)
    samples = [row["sample"] for step in traced_steps("trace") for row in step]
    assert sorted(samples) == list(range(len(rows)))
    return trainer


@pytest.mark.parametrize("kind", ["llama", "sft", "bert"])
def test_the_result_of_pack_dataset_trains_as_unpacked(kind):
    train_as_unpacked(kind, in_memory(LABELLED if kind == "bert" else CHATS), LABELLED)


@pytest.mark.filterwarnings("ignore:.*target")
def test_a_pack_that_trl_drops_for_having_no_target_is_put_back():
    rows = [*CHATS, {"input_ids": [5] * 128, "assistant_masks": [0] * 128}]
    train_as_unpacked("sft", in_memory(rows), [with_labels(row) for row in rows])


def test_a_selection_made_after_trl_prepared_the_packs_stays():
    trainer = build("sft", in_memory())
    trainer.eval_dataset = trainer.train_dataset.select([2])
    trainer.train_dataset = trainer.train_dataset.select([0, 1])
    expected = [sample for pack in trainer.train_dataset for sample in pack["sample_ids"]]
    attach(trainer)
    assert trainer.train_dataset.stored_ids().tolist() == expected
    assert len(trainer.eval_dataset) == 1


def test_longer_data_that_comes_after_attach_is_proved_too():
    short, long = (Dataset.from_list(generated_packs(longest)) for longest in (8, 49))
    trainer = attach(build("llama", short, tiny("mistral"), data_collator=CausalCollator()))
    with pytest.raises(MlpackError, match="differ by"):
        trainer.evaluate(long)


def test_experts_resume_with_their_trained_weights_and_an_ended_run_stays_ended():
    def run(resume=None):
        model = tiny("mixtral")
        settings = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1}
        trainer = build("llama", Dataset.from_list(generated_packs()), model, settings)
        assert attach(trainer).train(resume).global_step == 3
        return flat(model.parameters())

    unbroken = run()
    assert torch.equal(run("out/checkpoint-2"), unbroken)
    assert torch.equal(run("out/checkpoint-3"), unbroken)


def test_a_collator_of_ones_own_is_kept_and_trl_logs_real_tokens():
    collator = CausalCollator()
    trainer = train_as_unpacked("sft", PackedDataset(stored()), LABELLED, data_collator=collator)
    assert trainer.data_collator is collator
    last_step = trainer.state.log_history[-2]
    assert last_step["num_tokens"] == sum(len(row["input_ids"]) for row in CHATS)


def test_a_loss_function_of_ones_own_is_weighted_too():
    def loss(outputs, labels, num_items_in_batch):
        logits = outputs.logits[0, :-1]
        total = torch.nn.functional.cross_entropy(logits, labels[0, 1:], reduction="sum")
        return total / num_items_in_batch

    train_as_unpacked("llama", in_memory(), LABELLED, compute_loss_func=loss)


def test_trl_cuts_no_stored_pack_and_a_cut_in_memory_is_refused():
    rows = [{"input_ids": [7] * 600, "labels": [7] * 600}] * 2
    trainer = attach(build("sft", PackedDataset(stored(rows, max_length=1200))))
    assert next(iter(trainer.get_train_dataloader()))["input_ids"].numel() == 1200
    with pytest.raises(MlpackError, match=r"has 1,024 tokens.*1,200.*max_length=None"):
        attach(build("sft", in_memory(rows, max_length=1200)))


def test_sft_trainer_does_not_train_on_a_packed_dataset_unattached():
    with pytest.raises(MlpackError, match=r"Call mlpack\.hf\.attach"):
        build("sft", PackedDataset(stored())).train()


@pytest.mark.parametrize("kind", ["llama", "sft", "bert"])
def test_evaluation_gives_the_unpacked_loss(kind):
    rows = [with_labels(row) for row in chat_rows(7, seed=1, longest=80)]
    packs = PackedDataset(stored(rows, max_length=200))
    trainer = attach(build(kind, in_memory(LABELLED), eval_dataset=packs))
    expected = unpacked_loss(seeded_model("bert" if kind == "bert" else "llama"), rows).item()
    for data in (None, packs, in_memory(rows, max_length=200)):
        assert trainer.evaluate(data)["eval_loss"] == pytest.approx(expected, rel=1e-5)
    labels = trainer.predict(packs).label_ids
    assert (labels != -100).sum() == sum(label != -100 for row in rows for label in row["labels"])


def test_evaluation_data_that_is_not_packed_is_served_as_before():
    rows = Dataset.from_list(LABELLED[:3])
    expected = build("sft", rows, eval_dataset=rows).evaluate()["eval_loss"]
    trainer = attach(build("sft", PackedDataset(stored()), eval_dataset=rows))
    assert trainer.evaluate()["eval_loss"] == expected


def test_a_blend_keeps_its_order_through_unequal_epochs_and_a_resume():
    blend = PackedDataset([stored(), stored(chat_rows(8, seed=1), "other")])
    weights = [0.55, 0.45]
    sampler = PackSampler(blend, 1, seed=5, weights=weights)
    expected = []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        expected += [(epoch, blend[pack]["sample_ids"].tolist()) for (pack,) in sampler]
    assert len({sum(own == epoch for own, _ in expected) for epoch in range(3)}) > 1
    settings = {
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 1,
        "num_train_epochs": 3,
        "save_strategy": "epoch",
        "restore_callback_states_from_checkpoint": True,
    }
    for seed in (5, None):
        resume = None if seed else min(map(str, Path("out").glob("checkpoint-1?")))
        trainer = attach(build("llama", blend, settings=settings), "trace", seed, weights=weights)
        trainer.train(resume_from_checkpoint=resume)
        steps = traced_steps("trace")
        assert [(step[0]["epoch"], [row["sample"] for row in step]) for step in steps] == expected


class StopInside(TrainerCallback):
    def on_substep_end(self, args, state, control, **_):
        control.should_training_stop = state.global_step == 1


def test_what_was_only_fetched_is_not_in_the_trace():
    settings = {"dataloader_num_workers": 1}
    trainer = attach(build("llama", in_memory(), None, settings, callbacks=[StopInside()]), "trace")
    looked_at = next(iter(trainer.get_train_dataloader()))["packing"].sample_ids.tolist()
    trainer.train()
    (step,) = traced_steps("trace")
    assert [row["sample"] for row in step][: len(looked_at)] == looked_at
    with pytest.raises(MlpackError, match=r"already holds a trace.*resume_from_checkpoint"):
        trainer.train()


def test_each_run_draws_its_own_seed_unless_one_is_given():
    def order(seed=None, **settings):
        trainer = attach(build("llama", packs, settings=settings), seed=seed)
        batches = trainer.get_train_dataloader()
        return [batch["packing"].pack_ids.tolist() for batch in batches]

    packs = in_memory(chat_rows(60))
    assert order() != order()
    assert order(3) == order(data_seed=3)
    with pytest.raises(MlpackError, match="data_seed"):
        order(3, data_seed=4)


def test_a_resume_at_an_epochs_end_is_exact_and_a_wrong_one_is_refused():
    def run(data, resume=None, seed=None, **changes):
        settings = {"num_train_epochs": 2, "save_strategy": "epoch", "eval_strategy": "epoch"}
        model = seeded_model(dropout=0.1)
        trainer = build("llama", data, model, settings | changes, eval_dataset=data)
        attach(trainer, seed=seed).train(resume)
        return flat(model.parameters())

    checkpoint = "out/checkpoint-2"
    assert torch.equal(run(in_memory(), seed=1), run(in_memory(), checkpoint))
    with pytest.raises(MlpackError, match="seed is 2, but was 1"):
        run(in_memory(), checkpoint, seed=2)
    with pytest.raises(MlpackError, match="packs_per_step is 2, but was 4"):
        run(in_memory(), checkpoint, gradient_accumulation_steps=1)
    with pytest.raises(MlpackError, match="not the packs that the saved run"):
        run(in_memory(seed=1), checkpoint)
    path = Path(checkpoint, "trainer_state.json")
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["mlpack"]
    path.write_text(json.dumps(state))
    with pytest.raises(MlpackError, match=r"saved without mlpack\.hf\.attach"):
        run(in_memory(), checkpoint)


@pytest.mark.parametrize(
    ("kind", "settings", "remedy"),
    [
        ("sft", {"packing": True}, "packing=False"),
        ("sft", {"padding_free": True, "max_length": None}, "padding_free=False"),
        ("sft", {"shuffle_dataset": True}, "shuffle_dataset=False"),
        ("sft", {"max_length": 64}, "max_length=None"),
        ("llama", {"train_sampling_strategy": "group_by_length"}, "strategy='random'"),
        ("llama", {"neftune_noise_alpha": 5.0}, "neftune_noise_alpha=None"),
        ("llama", {"ignore_data_skip": True}, "ignore_data_skip=False"),
        ("llama", {"dataloader_drop_last": True}, "dataloader_drop_last=False"),
        ("llama", {"average_tokens_across_devices": False}, "across_devices=True"),
        ("llama", {"accelerator_config": {"split_batches": True}}, "split_batches=False"),
    ],
)
def test_a_conflict_says_what_to_set(kind, settings, remedy):
    for data in (PackedDataset(stored()), in_memory()):
        with pytest.raises(MlpackError, match=remedy):
            attach(build(kind, data, settings=settings))


def test_what_attach_would_silently_undo_is_refused():
    class Sorted(Trainer):
        def _get_train_sampler(self, train_dataset=None):
            return None

    packs = in_memory()
    plain = build("llama", packs)
    weighted = in_memory([row | {"sample_weight": 0.5} for row in CHATS])
    refusals = {
        "its own `_get_train_sampler`": Sorted(plain.model, plain.args, train_dataset=packs),
        "`data_collator` is list": build("llama", packs, data_collator=list),
        "with BertCollator": build("llama", packs, data_collator=BertCollator(128)),
        "next_sentence_label": build("bert", packs, BertForPreTraining(BertConfig(**SIZES))),
        "no token is a target": build("bert", in_memory([{"input_ids": [3, 4, 5]}] * 9)),
        "Rename label_ids": build("sft", in_memory(LABELLED).rename_column("labels", "label_ids")),
        "holds no packs": build("llama", Dataset.from_list(LABELLED)),
        "has loss weights": build("llama", weighted),
        "attached already": attach(build("llama", packs)),
        "not a trainer": plain.model,
    }
    for cause, trainer in refusals.items():
        with pytest.raises(MlpackError, match=cause):
            attach(trainer).train()
    assert attach(build("llama", weighted), ignore=["sample_weight"]).train().global_step == 2
    with pytest.raises(MlpackError, match="`ignore` would have no effect"):
        attach(build("llama", packs, data_collator=FlatCollator()), ignore=["sample_weight"])


def test_the_chat_example_goes_from_chats_to_a_trace(capsys):
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained("model")
    tiny_model(vocab_size=len(tokenizer), hidden_size=8).save_pretrained("model")
    with pytest.raises(SystemExit, match="2"):
        chat_sft.main(
            ["--chats", "chats.jsonl", "--model", "model", "--use_cpu", "--bf16", "false"]
        )
    assert "error: chats.jsonl" in capsys.readouterr().err

    turns = [[("user", "Count."), ("assistant", "one " * count)] for count in range(1, 9)]
    rows = [[{"role": role, "content": text} for role, text in chat] for chat in turns]
    Path("chats.jsonl").write_text("\n".join(json.dumps({"messages": row}) for row in rows))
    flags = "--chats chats.jsonl --model model --use_cpu --bf16 false --num_train_epochs 1"
    chat_sft.main(f"{flags} --max_length 256 --output_dir run".split())
    trained = {row["sample"]: row["length"] for step in traced_steps("run") for row in step}
    assert trained == dict(enumerate(map(len, tokenizer.apply_chat_template(rows)["input_ids"])))
    assert any(-100 in row["labels"][1:] for row in read_rows("tokens"))
