"""What real set-ups meet: forgotten calls, precisions, crashes, seeds and the size of a step."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import accelerate
import pytest
import torch
from datasets import Dataset
from helpers import failed
from model_families import generated_packs, tiny
from small_tokenizers import byte_tokenizer
from tiny_chats import chat_rows, seeded_model, with_labels
from tiny_trainers import CHATS, LABELLED, Crash, build, in_memory, stored, traced_steps
from torch.utils.data import DataLoader
from transformers import AutoModelForTokenClassification, TrainerCallback

import mlpack
from mlpack import MlpackError
from mlpack.hf import attach
from mlpack.torch import FlatCollator, PackedDataset
from mlpack.training.hf import private

pytestmark = pytest.mark.slow

DERIVED = {
    "as it is": lambda packs: packs,
    "split": lambda packs: packs.train_test_split(0.2)["train"],
    "mapped and shuffled": lambda packs: packs.map(lambda row: {"one": 1}).shuffle(),
    "filtered": lambda packs: packs.filter(lambda row: True),
    "stored": lambda packs: PackedDataset(stored(LABELLED)),
}


@pytest.mark.parametrize("derive", DERIVED.values(), ids=DERIVED)
@pytest.mark.parametrize("removes_columns", [True, False])
def test_a_trainer_without_attach_does_not_train_on_packs(derive, removes_columns):
    settings = {"per_device_train_batch_size": 1, "remove_unused_columns": removes_columns}
    for options in ({}, {"processing_class": byte_tokenizer(pad_token="!")}):
        trainer = build("llama", derive(in_memory(LABELLED)), None, settings, **options)
        with pytest.raises(MlpackError, match=r"Call mlpack\.hf\.attach"):
            trainer.train()


def test_a_collator_of_ones_own_gets_packs_as_long_as_they_have_boundaries():
    packs = in_memory()
    assert (
        sum(len(batch["packing"].lengths) for batch in DataLoader(packs, collate_fn=FlatCollator()))
        == 16
    )
    assert len(list(DataLoader(packs, collate_fn=list))) == len(packs)
    with pytest.raises(MlpackError, match="keep seq_lengths"):
        list(DataLoader(packs.remove_columns("seq_lengths"), collate_fn=list))


def test_importing_mlpack_changes_no_other_library():
    code = """
import sys, transformers, trl
def state():
    attentions = list(transformers.AttentionInterface())
    classes = [dict(vars(each)) for each in (trl.SFTTrainer, transformers.Trainer)]
    return list(sys.meta_path), classes, attentions
state()
before = state()
import mlpack
mlpack.torch.PackedDataset, mlpack.hf.attach, mlpack.hf.SFTTrainer
assert state() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_private_name_that_is_used_still_exists_and_no_other_is_overridden():
    plain, sft = build("llama", in_memory()), build("sft", in_memory())
    assert all(hasattr(plain, name) for name in private.TRAINER_NAMES)
    assert all(hasattr(sft, name) for name in private.SFT_TRAINER_NAMES)
    assert all(hasattr(plain.model.config, name) for name in private.CONFIG_NAMES)
    assert all(hasattr(plain.model, name) for name in private.MODULE_NAMES)
    assert all(hasattr(torch._C, name) for name in private.TORCH_C_NAMES)
    assert private.PREPARED_MARK in inspect.getsource(accelerate.Accelerator)
    theirs = set(dir(sft))
    ours = [each for each in type(attach(sft)).__mro__ if each.__module__.startswith("mlpack")]
    overridden = {name for each in ours for name in vars(each) if re.match("_[a-z]", name)} & theirs
    assert overridden == {"_load_from_checkpoint", "_prepare_dataset", "_save_checkpoint"}


def test_the_model_is_verified_as_it_is_when_training_begins():
    def mix_tokens(module, arguments, output):
        return output + output.mean(1, keepdim=True)

    class Patch(TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            model.model.norm.register_forward_hook(mix_tokens)

    trainer = build("llama", in_memory(), callbacks=[Patch()])
    calls = []
    trainer.model.register_forward_pre_hook(lambda *_: calls.append(1))
    attach(trainer)
    assert not calls
    with pytest.raises(MlpackError, match="changes the output of another"):
        trainer.train()


def test_a_model_without_flat_attention_trains_with_masks_and_the_cost_is_told():
    trainer = build("llama", Dataset.from_list(generated_packs()), tiny("mpt", "eager"))
    with pytest.warns(UserWarning, match="trains with masks.*costs the square"):
        assert attach(trainer).train().global_step > 0


def test_a_model_that_trained_in_bf16_is_still_sound():
    model = seeded_model()
    trainer = attach(build("sft", in_memory(), model, {"bf16": True}))
    trainer.train()
    longer = in_memory(chat_rows(6, longest=200), max_length=400)
    assert trainer.evaluate(longer)["eval_sequences"] == 6
    assert attach(build("sft", in_memory(), model, {"bf16": True})).train().global_step == 2


def test_a_step_is_announced_and_can_be_given_in_sequences(capsys):
    rows = chat_rows(80)
    trainer = build("llama", in_memory(rows), settings={"per_device_train_batch_size": 8})
    given = trainer.args
    steps = attach(trainer, "trace", sequences_per_step=8).train().global_step
    sizes = [len(step) for step in traced_steps("trace")]
    assert 8 <= steps == len(sizes) <= 12
    assert (given.per_device_train_batch_size, given.gradient_accumulation_steps) == (8, 2)

    pattern = r"(\d+) steps.* step: (\d+),.* ([\d.]+) sequences and (\d+) tokens"
    told_steps, packs, sequences, tokens = map(
        float, re.search(pattern, capsys.readouterr().out).groups()
    )
    share = packs / len(trainer.train_dataset)
    assert told_steps == steps
    assert sequences == pytest.approx(80 * share, abs=0.05)
    assert tokens == pytest.approx(sum(len(row["input_ids"]) for row in rows) * share, abs=0.5)
    with pytest.raises(MlpackError, match="smaller `max_length`"):
        attach(build("llama", in_memory(rows)), sequences_per_step=1)


def test_a_printed_seed_or_the_trainers_own_repeats_a_run(capsys):
    def order(name, **settings):
        attach(build("llama", packs, settings=settings), name).train()
        return traced_steps(name)

    packs = in_memory(chat_rows(30))
    drawn = order("drawn")
    seed = int(re.search(r"data_seed=(\d+)", capsys.readouterr().out)[1])
    assert drawn == order("again", data_seed=seed) != order("fresh")
    assert order("first", seed=7) == order("second", seed=7) != order("third", seed=8)


def test_a_run_starts_again_in_its_folder_only_if_it_left_no_checkpoint():
    def run(folder, callbacks=None, **settings):
        settings |= {"gradient_accumulation_steps": 1}
        attach(build("llama", in_memory(), None, settings, callbacks=callbacks), folder).train()

    with pytest.raises(KeyboardInterrupt):
        run("unsaved", [Crash()])
    crashed = Path("unsaved/rank_0.csv").read_text()
    run("unsaved")
    assert not failed(mlpack.check("unsaved", samples=len(CHATS), epochs=1))
    assert Path("unsaved/_rank_0.csv.crashed").read_text() == crashed

    with pytest.raises(KeyboardInterrupt):
        run("saved", [Crash()], save_strategy="steps", save_steps=1)
    for folder in ("unsaved", "saved"):
        with pytest.raises(MlpackError, match="already holds a trace"):
            run(folder)


@pytest.mark.filterwarnings("ignore:.*(masks|return_outputs)")
@pytest.mark.parametrize("kind", ["llama", "sft", "bert", "mpt"])
def test_predictions_have_a_row_for_each_sequence_in_the_sources_order(kind):
    def metrics(results):
        seen.append(results)
        return {}

    seen = []
    model = tiny("mpt", "eager", vocab_size=260).eval() if kind == "mpt" else None
    settings = {"per_device_eval_batch_size": 3, "include_for_metrics": ["inputs"]}
    trainer = attach(build(kind, in_memory(LABELLED), model, settings, compute_metrics=metrics))
    rows = [with_labels(row) for row in chat_rows(7, seed=1)]
    trainer.evaluate(PackedDataset(stored(rows)))
    trainer.predict(in_memory(rows))
    assert len(seen) == 2
    for results in seen:
        outputs = zip(rows, results.inputs, results.label_ids, results.predictions, strict=True)
        for row, tokens, labels, logits in outputs:
            length = len(row["input_ids"])
            assert tokens[:length].tolist() == row["input_ids"]
            assert labels.tolist() == row["labels"] + [-100] * (len(labels) - length)
            alone = trainer.model(torch.tensor([row["input_ids"]])).logits[0]
            torch.testing.assert_close(torch.tensor(logits[:length]), alone, rtol=1e-4, atol=1e-4)


def test_the_pieces_of_split_sequences_are_predicted_in_order():
    rows = [{"input_ids": list(range(5, 5 + length))} for length in (50, 7, 33)]
    packs = mlpack.pack_dataset(Dataset.from_list(rows), 16, too_long="split", seed=0)
    labels = attach(build("llama", packs)).predict(packs).label_ids
    assert labels[:, 0].tolist() == [5, 21, 37, 53, 5, 5, 21, 37]


def test_a_tagger_predicts_on_packs_without_labels():
    tagged = generated_packs(labels=lambda tokens: [token % 2 for token in tokens])
    model = tiny("bert", head=AutoModelForTokenClassification)
    trainer = attach(build("bert", Dataset.from_list(tagged), model))
    result = trainer.predict(Dataset.from_list(generated_packs()))
    assert result.predictions.shape == (60, 49, 2)
    assert "test_loss" not in result.metrics


def test_a_misspelt_option_is_refused_at_once():
    with pytest.raises(MlpackError, match="'sequence_per_step' is unknown"):
        attach(build("llama", in_memory()), sequence_per_step=8)


@pytest.mark.filterwarnings("ignore:.*trains with masks")
def test_a_model_that_returns_its_attentions_trains_and_is_saved():
    model = tiny("llama", "eager", vocab_size=260)
    model.config.output_attentions = True
    trainer = attach(build("llama", in_memory(), model))
    trainer.train()
    trainer.save_model("final")
    assert Path("final/config.json").is_file()
