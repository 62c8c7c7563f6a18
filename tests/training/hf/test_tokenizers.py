"""A trainer's tokenizer is held to the one that made its packs."""

import json
from pathlib import Path

import pytest
from helpers import FIXTURES
from small_tokenizers import CHATML, byte_tokenizer, saved, word_tokenizer
from tiny_chats import seeded_model
from tiny_trainers import SETTINGS, build, in_memory
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    Trainer,
    TrainingArguments,
)

import mlpack
from mlpack import MlpackError
from mlpack.hf import attach
from mlpack.torch import PackedDataset

pytestmark = pytest.mark.slow


def base_tokenizer():
    """As a base model's: it ends a text with another token than a turn."""
    tokenizer = byte_tokenizer("{{ messages }}", eos_token="<|end|>")
    tokenizer.add_tokens(["<|im_end|>"], special_tokens=True)
    return tokenizer


def chat_packs(tokenizer):
    chats = [{"prompt": f"Write {n} x.", "completion": "x" * n} for n in range(1, 9)]
    Path("chats.json").write_text(json.dumps(chats))
    Path("chatml.jinja").write_text(CHATML)
    folder = saved(tokenizer, "tokenizer")
    mlpack.prepare("chat", "chats.json", "chats", tokenizer=folder, chat_template="chatml.jinja")
    mlpack.pack("chats", "packed", max_length=128)
    return PackedDataset("packed")


@pytest.fixture(params=["today's", "released"])
def packs(request):
    if request.param == "released":
        return PackedDataset(FIXTURES / "release_0.2.0/chat_packs")
    return chat_packs(byte_tokenizer())


def test_another_vocabulary_is_refused_and_added_tokens_are_not(packs):
    with pytest.raises(MlpackError, match=r"ids mean other tokens.*`processing_class`"):
        attach(build("llama", packs, processing_class=word_tokenizer()))
    grown = byte_tokenizer()
    grown.add_special_tokens({"pad_token": "<pad>"})
    assert attach(build("llama", packs, processing_class=grown)).train_dataset is packs


def test_a_trainer_without_a_tokenizer_is_held_to_its_models(packs):
    seeded_model().save_pretrained("model")
    assert attach(build("llama", packs, AutoModelForCausalLM.from_pretrained("model")))
    saved(word_tokenizer(), "model")
    with pytest.raises(MlpackError, match="ids mean other tokens"):
        attach(build("llama", packs, AutoModelForCausalLM.from_pretrained("model")))


@pytest.mark.parametrize("kind", ["llama", "sft"])
def test_the_saved_model_has_the_datas_template_and_stops_at_its_end_of_turn(kind):
    tokenizer = base_tokenizer()
    trainer = attach(build(kind, chat_packs(tokenizer), processing_class=tokenizer))
    trainer.train()
    trainer.save_model("final")
    assert AutoTokenizer.from_pretrained("final").chat_template == CHATML
    stops = GenerationConfig.from_pretrained("final").eos_token_id
    assert {"<|end|>", "<|im_end|>"} <= set(tokenizer.convert_ids_to_tokens(stops))


def test_a_template_that_the_user_chose_is_not_replaced():
    packs = chat_packs(byte_tokenizer())
    Path("other.jinja").write_text("{{ messages }}")
    with pytest.raises(MlpackError, match="`chat_template_path` is not the template"):
        attach(build("sft", packs, settings={"chat_template_path": "other.jinja"}))


def test_evaluation_data_is_held_to_the_tokenizer_too(packs):
    trainer = attach(build("llama", in_memory(), processing_class=word_tokenizer()))
    with pytest.raises(MlpackError, match="ids mean other tokens"):
        trainer.evaluate(packs)


def test_a_model_that_is_made_anew_gets_the_stop_token():
    tokenizer = base_tokenizer()
    options = {"train_dataset": chat_packs(tokenizer), "processing_class": tokenizer}
    trainer = Trainer(
        args=TrainingArguments(**SETTINGS), model_init=lambda: seeded_model(), **options
    )
    attach(trainer).train()
    assert (
        tokenizer.convert_tokens_to_ids("<|im_end|>")
        in trainer.model.generation_config.eos_token_id
    )


@pytest.mark.parametrize(("second", "expected"), [(CHATML, CHATML), ("Other " + CHATML, None)])
def test_folders_that_are_packed_together_record_a_template_only_if_they_agree(second, expected):
    Path("chats.json").write_text(json.dumps([{"prompt": "Write x.", "completion": "x"}]))
    for name, template in {"a": CHATML, "b": second}.items():
        tokenizer = saved(byte_tokenizer(template), f"tokenizer_{name}")
        mlpack.prepare("chat", "chats.json", f"chats/{name}", tokenizer=tokenizer)
    mlpack.pack("chats/*/*.parquet", "packed", files_as_is=True)
    assert PackedDataset("packed").tokenizers()[0].chat_template == expected
