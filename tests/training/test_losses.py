"""Packed and unpacked runs must compute the same thing. The unpacked side is plain transformers."""

import pytest
import torch
from bert_pretraining import tiny_bert
from helpers import bert_rows, read_rows, write_rows
from tiny_chats import generate_chats, tiny_model
from unpacked_bert import unpacked_bert_batch

import mlpack
from mlpack.torch import BertCollator, BertPreTrainingLoss, FlatCollator, PackedDataset, step_counts

pytestmark = pytest.mark.slow


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def same(model, packed_losses, unpacked_losses):
    pairs = [
        (torch.stack(losses).detach(), gradients(model, sum(losses)))
        for losses in (packed_losses, unpacked_losses)
    ]
    return all(
        torch.allclose(ours, theirs, rtol=1e-5, atol=1e-6)
        for ours, theirs in zip(*pairs, strict=True)
    )


def source_rows(folder):
    mlpack.unpack(folder, "back")
    return read_rows("back")


def unpacked_bert_losses(model, rows):
    words = next_sentence = 0
    for row in rows:
        output = model(
            input_ids=torch.tensor([row["input_ids"]]),
            token_type_ids=torch.tensor([row["segment_ids"]]),
        )
        logits = output.prediction_logits[0, row["masked_lm_positions"]]
        words += torch.nn.functional.cross_entropy(
            logits, torch.tensor(row["masked_lm_ids"]), reduction="sum"
        )
        next_sentence += torch.nn.functional.cross_entropy(
            output.seq_relationship_logits, torch.tensor([row["next_sentence_labels"]])
        )
    return [words / sum(len(row["masked_lm_ids"]) for row in rows), next_sentence / len(rows)]


def unpacked_causal_losses(model, rows):
    """Each sequence's mean loss, and its number of labels."""
    losses = [
        model(input_ids=torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss
        for row in rows
    ]
    return torch.stack(losses), torch.tensor(
        [sum(label != -100 for label in row["labels"][1:]) for row in rows]
    )


@pytest.fixture(params=["generated", "real"])
def bert_source(request):
    if request.param == "real":
        return request.getfixturevalue("data") / "wiki_512_tfrecord"
    return request.getfixturevalue("bert")


@pytest.mark.parametrize("removed", [None, "mask", "positions"])
def test_berts_losses(bert_source, removed):
    mlpack.pack(bert_source, "packed", seed=0)
    dataset = PackedDataset("packed")
    source = source_rows("packed")
    torch.manual_seed(0)
    model = BertPreTrainingLoss(tiny_bert(hidden=16, initializer_range=0.2)).eval()
    crowded = [index for index in range(40) if len(dataset[index]["seq_lengths"]) > 1][:2]
    batches = [BertCollator()([dataset[index], dataset[-1]]) for index in crowded]
    for batch in batches:
        if removed == "mask":
            batch["attention_mask"] = (batch["sequence_numbers"] > 0).long()
        elif removed == "positions":
            batch["position_ids"] = None
    counts = step_counts(batches)
    _, *packed_losses = map(sum, zip(*(model(batch, counts) for batch in batches), strict=True))
    rows = [source[sample] for batch in batches for sample in batch["packing"].sample_ids]
    assert same(model, packed_losses, unpacked_bert_losses(model.model, rows)) == (removed is None)


@pytest.mark.parametrize("lacking", [0, 3], ids=["all pairs", "some without a pair's label"])
def test_berts_loss_is_the_models_own(lacking):
    rows = bert_rows(12, longest=20)
    for row in rows[:lacking]:
        row["next_sentence_labels"] = -100
    mlpack.pack(write_rows("in.parquet", rows), "packed", max_length=32, seed=0)
    dataset = PackedDataset("packed")
    torch.manual_seed(0)
    model = BertPreTrainingLoss(tiny_bert(hidden=16, initializer_range=0.2)).eval()

    def own_loss():
        return [model.model(**unpacked_bert_batch(rows)).loss]

    packs = list(range(len(dataset)))
    whole, *batches = [
        BertCollator(32)(dataset.__getitems__(own)) for own in (packs, packs[:2], packs[2:], [-1])
    ]
    assert same(model, [model(whole).loss], own_loss())
    counts = BertPreTrainingLoss.step_counts(batches)
    assert same(model, [sum(model(batch, counts).loss for batch in batches)], own_loss())
    assert not gradients(model, model(batches[-1]).loss).any()


def test_berts_loss_refuses_other_models_and_batches():
    model = tiny_bert(hidden=16)
    for other in (model.bert, torch.nn.DataParallel(model)):
        with pytest.raises(mlpack.MlpackError, match="not a plain BertForPreTraining"):
            BertPreTrainingLoss(other)
    pack = {"input_ids": [1, 2, 3, 4], "seq_lengths": [3, 1]}
    with pytest.raises(mlpack.MlpackError, match="Make it with BertCollator"):
        BertPreTrainingLoss(model)(FlatCollator()([pack]))
    with pytest.raises(mlpack.MlpackError, match="without `class_labels`"):
        BertPreTrainingLoss(model)(BertCollator(8, class_labels=True)([pack | {"label": [0, 1]}]))


@pytest.fixture
def chats(tmp_path):
    generate_chats(tmp_path / "chats.jsonl", 60)
    mlpack.pack("chats.jsonl", "packed", max_length=128, seed=0)
    torch.manual_seed(0)
    return source_rows("packed")


@pytest.mark.parametrize("removed", [None, "mask", "positions"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_causal_model_per_token_and_per_sequence(chats, removed, attention):
    model = tiny_model().eval()
    model.set_attn_implementation(attention)
    batch = FlatCollator()(PackedDataset("packed").__getitems__([0, 1, -1]))
    info = batch.pop("packing")
    if removed == "mask":
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    elif removed == "positions":
        del batch["position_ids"]
    output = model(**batch)
    each = torch.nn.functional.cross_entropy(
        output.logits[0, :-1], batch["labels"][0, 1:], reduction="none"
    )
    packed_losses = [
        output.loss,
        (each * info.token_weights()[1:]).sum().float() / len(info.lengths),
    ]
    losses, labels = unpacked_causal_losses(model, [chats[sample] for sample in info.sample_ids])
    assert same(model, packed_losses, [(losses * labels).sum() / labels.sum(), losses.mean()]) == (
        removed is None
    )


def test_the_flat_form_is_that_of_transformers_own_collator():
    from transformers import DataCollatorWithFlattening

    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)(
        [{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5]}]
    )
    ours = FlatCollator()([{"input_ids": [1, 2, 3, 4, 5], "seq_lengths": [3, 2]}])
    assert set(ours) - set(theirs) == {"packing", "use_cache"}
    for name, value in theirs.items():
        torch.testing.assert_close(ours[name], value, rtol=0, atol=0)


def test_berts_loss_on_flat_rows_is_the_unpacked_one():
    rows = bert_rows(12, longest=20)
    mlpack.pack(write_rows("in.parquet", rows), "packed", max_length=48, seed=0)
    dataset = PackedDataset("packed")
    torch.manual_seed(0)
    model = BertPreTrainingLoss(mlpack.hf.unpad(tiny_bert(hidden=16, initializer_range=0.2))).eval()
    collator = mlpack.torch.collator_for(model.model, dataset)
    assert isinstance(collator, FlatCollator)
    batches = [collator(dataset.__getitems__(range(len(dataset)))), collator([dataset[-1]])]
    counts = BertPreTrainingLoss.step_counts(batches)
    _, *packed_losses = map(sum, zip(*(model(batch, counts) for batch in batches), strict=True))
    assert same(model, packed_losses, unpacked_bert_losses(model.model, rows))
