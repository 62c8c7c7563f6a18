"""Each trainer takes the same steps with `unpad` as without it."""

import pytest
import torch
import transformers
import trl
from datasets import Dataset
from padded_batches import padded_batch
from peft import LoraConfig
from small_tokenizers import WORDS, byte_tokenizer, word_tokenizer
from tiny_chats import SIZES, seeded_model
from tiny_trainers import SETTINGS, Gradients, gradient
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments

from mlpack.hf import token_counts, unpad

pytestmark = pytest.mark.slow

STEPS = SETTINGS | {"max_steps": 2, "per_device_train_batch_size": 4}
PROMPTS = [f"Generated question {number}{'?' * 3 * number}" for number in range(16)]
PAIRS = Dataset.from_list(
    [
        {"prompt": prompt, "chosen": "Yes" * (1 + number % 5), "rejected": "No" * (1 + number % 7)}
        for number, prompt in enumerate(PROMPTS)
    ]
)
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def tokenizer():
    return byte_tokenizer(pad_token="<pad>")


def llama_from_disk():
    """TRL loads the reference model from where the model came from."""
    seeded_model().save_pretrained("llama")
    return transformers.AutoModelForCausalLM.from_pretrained("llama")


def sentences():
    words = [" ".join(f"w{5 + row * place}" for place in range(2 + row)) for row in range(16)]
    return [word_tokenizer()(each) for each in words]


def dpo(change, **options):
    return trl.DPOTrainer(
        change(llama_from_disk()),
        args=trl.DPOConfig(**STEPS),
        train_dataset=PAIRS,
        processing_class=tokenizer(),
        **options,
    )


def dpo_with_lora(change):
    return dpo(change, peft_config=LoraConfig(task_type="CAUSAL_LM"))


def dpo_with_reference(change):
    return dpo(change, ref_model=change(llama_from_disk()))


def reward(change):
    config = transformers.LlamaConfig(**SIZES, num_labels=1, initializer_range=0.2)
    model = change(AutoModelForSequenceClassification.from_config(config))
    return trl.RewardTrainer(
        model, trl.RewardConfig(**STEPS), train_dataset=PAIRS, processing_class=tokenizer()
    )


def sft(change):
    def chat(pair):
        turns = {"system": "Be brief.", "user": pair["prompt"], "assistant": pair["chosen"]}
        return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}

    chats = Dataset.from_list(list(map(chat, PAIRS)))
    args = trl.SFTConfig(**STEPS)
    return trl.SFTTrainer(
        change(seeded_model()), args, train_dataset=chats, processing_class=tokenizer()
    )


def grpo(change):
    def reward_of(completion_ids, **_):
        return [float(sum(ids) % 5) for ids in completion_ids]

    return trl.GRPOTrainer(
        change(llama_from_disk()),
        reward_of,
        trl.GRPOConfig(**STEPS, num_generations=4, max_completion_length=6, beta=0.1),
        train_dataset=PAIRS.select_columns("prompt"),
        processing_class=byte_tokenizer(pad_token="<pad>", padding_side="left"),
    )


def classification(change):
    config = transformers.BertConfig(**SIZES | {"vocab_size": WORDS}, **NO_DROPOUT)
    model = change(AutoModelForSequenceClassification.from_config(config))
    rows = [row | {"label": number % 2} for number, row in enumerate(map(dict, sentences()))]
    return Trainer(
        model, TrainingArguments(**STEPS), train_dataset=rows, processing_class=word_tokenizer()
    )


def masks_drawn_anew(change):
    config = transformers.BertConfig(**SIZES | {"vocab_size": WORDS}, **NO_DROPOUT)
    collator = transformers.DataCollatorForLanguageModeling(word_tokenizer(), mlm_probability=0.4)
    model = change(transformers.BertForMaskedLM(config))
    return Trainer(model, TrainingArguments(**STEPS), collator, sentences())


SHARING = [dpo, dpo_with_lora, dpo_with_reference, reward, sft, grpo]


@pytest.mark.parametrize("build", [*SHARING, classification, masks_drawn_anew])
def test_the_loss_and_the_gradients_are_those_of_the_padded_run(build):
    def run(change):
        torch.manual_seed(0)
        trainer, gradients = build(change), Gradients()
        trainer.add_callback(gradients)
        trainer.train()
        losses = [log["loss"] for log in trainer.state.log_history if "loss" in log]
        return trainer.model, torch.tensor(losses), torch.stack(gradients.steps)

    _, expected_losses, expected_gradients = run(lambda model: model)
    model, losses, gradients = run(unpad)
    torch.testing.assert_close(losses, expected_losses, rtol=1e-4, atol=1e-5)
    assert 0 < (gradients - expected_gradients).norm() < 1e-3 * expected_gradients.norm()
    given, real, computed = token_counts(model)
    assert given > real > computed if build in SHARING else given > real == computed


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_contrastive_loss_on_pooled_embeddings(family):
    def loss_and_gradient(change):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **SIZES, initializer_range=0.2)
        options = {"add_pooling_layer": False} if family == "bert" else {}
        model = change(transformers.AutoModel.from_config(config, **options).eval())
        embeddings = []
        for batch in (padded_batch(seed=0), padded_batch("left", seed=1)):
            mask = batch["attention_mask"][..., None]
            means = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
            embeddings.append(torch.nn.functional.normalize(means))
        scores = 20 * embeddings[0] @ embeddings[1].T
        loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(scores)))
        loss.backward()
        return loss, gradient(model)

    expected = loss_and_gradient(lambda model: model)
    torch.testing.assert_close(loss_and_gradient(unpad), expected, rtol=1e-3, atol=1e-4)
