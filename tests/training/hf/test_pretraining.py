"""What `attach` does for pre-training: fresh masks, padded rows, and a change of course."""

import numpy as np
import pytest
import torch
from helpers import faults
from small_tokenizers import byte_tokenizer
from tiny_chats import chat_rows, seeded_model
from tiny_trainers import CHATS, Gradients, build, gradient, stored, traced_steps
from transformers import DataCollatorForLanguageModeling, DataCollatorWithPadding

import mlpack
from mlpack import MlpackError
from mlpack.hf import attach
from mlpack.torch import BertCollator, PackedDataset, PackLoader, PackSampler

pytestmark = pytest.mark.slow

PLAIN = [{"input_ids": row["input_ids"]} for row in chat_rows(40)]


def masker(**options):
    tokenizer = byte_tokenizer(mask_token="<|im_start|>", pad_token="<|im_end|>")
    return DataCollatorForLanguageModeling(tokenizer, **options)


def batches_of(trainer):
    seen = []
    step = trainer.training_step
    trainer.training_step = lambda model, inputs, *rest: (
        seen.append(dict(inputs)) or step(model, inputs, *rest)
    )
    return seen


def test_fresh_masks_train_as_they_would_unpacked():
    gradients = Gradients()
    settings = {"gradient_accumulation_steps": 1, "num_train_epochs": 2}
    data = PackedDataset(stored(PLAIN))
    trainer = build("bert", data, None, settings, data_collator=masker(), callbacks=[gradients])
    seen = batches_of(attach(trainer, trace="run"))
    trainer.train()

    masks = {}
    for batch in seen:
        info = batch["packing"]
        for sample, labels in zip(
            info.sample_ids, batch["labels"][0].split(info.lengths.tolist()), strict=True
        ):
            is_masked = labels != -100
            assert (labels[is_masked] == torch.tensor(PLAIN[sample]["input_ids"])[is_masked]).all()
            masks.setdefault(sample, []).append(is_masked.numpy())
    assert np.mean([(first != second).any() for first, second in masks.values()]) > 0.9
    assert np.concatenate([first for first, _ in masks.values()]).mean() == pytest.approx(
        0.15, abs=0.04
    )

    model = seeded_model("bert")
    lengths = seen[0]["packing"].lengths.tolist()
    alone = zip(*(seen[0][name].split(lengths, 1) for name in ("input_ids", "labels")), strict=True)
    total = sum(
        model(input_ids=tokens, labels=labels).loss * count
        for tokens, labels in alone
        if (count := (labels != -100).sum())
    )
    (total / (seen[0]["labels"] != -100).sum()).backward()
    torch.testing.assert_close(gradients.steps[0], gradient(model), rtol=1e-4, atol=1e-5)
    assert faults(mlpack.check("run", packed="packed", epochs=2)) == []


def test_masks_in_a_loop_of_ones_own():
    data = PackedDataset(stored(PLAIN))
    with pytest.raises(MlpackError, match="with_masking"):
        PackLoader(PackSampler(data, 2), masker())
    masked = data.with_masking(masker(mlm_probability=1.0))
    batch = BertCollator(128)(masked.__getitems__([0]))
    tokens = data[0]["input_ids"]
    is_special = np.isin(tokens, masker().tokenizer.all_special_ids)
    assert batch["labels"][0, : len(tokens)].tolist() == np.where(is_special, -100, tokens).tolist()


def test_stored_labels_are_not_replaced():
    rows = [row | {"labels": [-100, *row["input_ids"][1:]]} for row in PLAIN]
    with pytest.raises(MlpackError, match="its own masks or labels"):
        PackedDataset(stored(rows)).with_masking(masker())[0]


@pytest.mark.parametrize("kind", ["llama", "sft"])
def test_pad_to_multiple_of_is_honoured_and_changes_no_gradient(kind):
    data = PackedDataset(stored(CHATS))
    found = []
    for multiple in (None, 64):
        arguments = {"settings": {"pad_to_multiple_of": multiple}}
        if kind == "llama":
            padding = DataCollatorWithPadding(byte_tokenizer(), pad_to_multiple_of=multiple)
            arguments = {"data_collator": padding}
        found.append(Gradients())
        trainer = attach(build(kind, data, callbacks=found[-1:], **arguments), seed=0)
        seen = batches_of(trainer)
        trainer.train()
    assert {batch["input_ids"].shape[1] % 64 for batch in seen} == {0}
    torch.testing.assert_close(found[0].steps, found[1].steps, rtol=1e-4, atol=1e-5)


def test_a_trainer_changes_course_and_then_resumes():
    sets = [stored(PLAIN, "a"), stored(PLAIN[:25], "b")]
    stages = [(1, 2, 5, False), (2, 3, 11, True), (2, 3, 20, False)]
    for count, packs, steps, allow_change in stages:
        settings = {
            "max_steps": steps,
            "per_device_train_batch_size": packs,
            "gradient_accumulation_steps": 1,
            "save_strategy": "steps",
            "save_steps": steps,
        }
        trainer = build("llama", PackedDataset(sets[:count]), None, settings)
        blend = {"weights": [1, 1], "weights_of": "tokens"} if count == 2 else {}
        attach(trainer, trace="run", allow_change=allow_change, **blend)
        trainer.train(resume_from_checkpoint=count == 2)
    steps = traced_steps("run")
    assert len(steps) == 20
    assert [len({(row["source"], row["pack"]) for row in step}) for step in steps[3:7]] == [
        2,
        2,
        3,
        3,
    ]
    report = mlpack.check("run", packed=sets)
    assert [each for each in faults(report) if each[0].startswith("coverage")] == []
