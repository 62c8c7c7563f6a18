"""Generated padded batches, and a model under `unpad` beside its untouched twin."""

import copy

import torch
from tiny_trainers import flat

from mlpack.hf import unpad

PAD = 1


def padded_batch(side="right", lengths=(30, 21, 26, 9, 14), shared=12, seed=0):
    """The first three rows start alike."""
    generator = torch.Generator().manual_seed(seed)
    rows = [torch.randint(4, 96, (length,), generator=generator) for length in lengths]
    for row in rows[1:3]:
        row[:shared] = rows[0][:shared]
    pad = torch.nn.utils.rnn.pad_sequence
    tokens = pad(rows, batch_first=True, padding_value=PAD, padding_side=side)
    return {"input_ids": tokens, "attention_mask": (tokens != PAD).long()}


def twins(model):
    """Ours first."""
    return unpad(copy.deepcopy(model)), model


def results(model, batch):
    """The outputs that a loss may read, and the weights' gradient on a random mix of them."""
    is_real = batch["attention_mask"].bool()
    outputs = [
        each for each in torch.utils._pytree.tree_leaves(model(**batch)) if torch.is_tensor(each)
    ]
    values = flat_with_gradient(
        each[is_real] if each.shape[:2] == is_real.shape else each for each in outputs
    )
    model.zero_grad()
    values.backward(torch.randn(values.shape, generator=torch.Generator().manual_seed(0)))
    return values.detach(), flat(each.grad for each in model.parameters() if each.grad is not None)


def flat_with_gradient(tensors):
    return torch.cat([each.flatten() for each in tensors])


def assert_same(ours, theirs, batch):
    for found, expected in zip(results(ours, batch), results(theirs, batch), strict=True):
        assert (found - expected).norm() <= 1e-4 * expected.norm()
