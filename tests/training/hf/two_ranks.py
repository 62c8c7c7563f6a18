"""Every run that test_two_ranks.py judges. The ranks are forked, so the imports are paid once."""

import contextlib
import multiprocessing
import os
import signal
import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from datasets import Dataset
from padded_batches import padded_batch
from tiny_chats import chat_rows, seeded_model, with_labels
from tiny_trainers import Crash, Gradients, build, flat, gradient
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaForCausalLM, TrainerCallback
from transformers.distributed import DistributedConfig

import mlpack.hf
from mlpack.order.recording.recorded_files import recorded_seed
from mlpack.torch import PackedDataset, PackLoader, PackSampler, collator_for, step_counts

KILLED_AFTER = 5  # steps; the last checkpoint is then in the middle of the second epoch


class Kill(TrainerCallback):
    def on_substep_end(self, args, state, control, **_):
        if state.global_step == KILLED_AFTER:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)


def keep(name, **results):
    if dist.get_rank() == 0:
        torch.save(results, f"{name}.pt")


def measured(kind):
    data = PackedDataset("labelled" if kind == "bert" else "packed")
    held_out = Dataset.from_list([with_labels(row) for row in chat_rows(9, seed=1)])
    gradients = Gradients()
    trainer = build(
        kind,
        data,
        eval_dataset={"all": data, "few": mlpack.pack_dataset(held_out, 160, seed=0)},
        callbacks=[gradients],
        settings={"include_num_input_tokens_seen": "non_padding"},
    )
    # A plain Trainer that evaluates first does not share its gradients afterwards.
    metrics = mlpack.hf.attach(trainer, trace=f"runs/{kind}", seed=1).evaluate()
    trainer.train()
    keep(kind, metrics=metrics, logs=trainer.state.log_history, gradients=gradients.steps)


def long_run(kind, name, seed=None, resume=None, callbacks=None):
    settings = {
        "output_dir": name,
        "num_train_epochs": 3,
        "optim": "adamw_torch",
        "save_strategy": "steps",
        "save_steps": 4,
    }
    model = seeded_model(dropout=0.1)
    trainer = build(kind, PackedDataset("packed"), model, settings, callbacks=callbacks)
    mlpack.hf.attach(trainer, trace=name, seed=seed).train(resume_from_checkpoint=resume)
    keep(name, weights=flat(model.parameters()), logs=trainer.state.log_history)


def packed_apart():
    packs = mlpack.pack_dataset(Dataset.from_list(chat_rows(30)), 128, seed=dist.get_rank())
    try:
        mlpack.hf.attach(build("llama", packs))
    except mlpack.MlpackError as error:
        keep("apart", error=str(error))


def predicted():
    """Seven sequences leave the second rank without any in the last batch."""
    rows = Dataset.from_list([with_labels(row) for row in chat_rows(7, seed=1)])
    trainer = build("llama", PackedDataset("packed"), settings={"per_device_eval_batch_size": 3})
    labels = mlpack.hf.attach(trainer).predict(mlpack.pack_dataset(rows, 128, seed=0)).label_ids
    keep("predicted", labels=labels.tolist())


def shard(model):
    mesh = init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return model


def sharded():
    """FSDP2, in a loop of one's own."""
    model = shard(seeded_model())
    sampler = PackSampler(PackedDataset("packed"), 2)
    collator = collator_for(mlpack.hf.unpad(model), sampler.dataset)
    assert all(hasattr(weight, "full_tensor") for weight in model.parameters())
    batch = next(iter(PackLoader(sampler, collator, trace="runs/sharded")))
    labels = step_counts([batch]).labels
    del batch["packing"]
    (model(**batch, num_items_in_batch=labels).loss * sampler.ranks).backward()
    keep("sharded", gradient=gradient(model))


def sharded_under_attach():
    model = LlamaForCausalLM.from_pretrained(
        "model", distributed_config=DistributedConfig(fsdp_size=2)
    )
    gradients = Gradients()
    trainer = build("llama", PackedDataset("packed"), model, callbacks=[gradients])
    mlpack.hf.attach(trainer, "runs/fsdp").train()
    keep("fsdp", logs=trainer.state.log_history, gradients=gradients.steps)


def on_padded_batches():
    """One rank's batch is flattened, and the other's has nothing to remove."""
    batch = padded_batch() if dist.get_rank() else padded_batch(lengths=[9] * 3, shared=0)
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    gradients = {}
    for name, change in {"padded": lambda model: model, "unpadded": mlpack.hf.unpad}.items():
        replicated = DistributedDataParallel(change(seeded_model()))
        for way, model in {"DDP": replicated, "FSDP2": shard(change(seeded_model()))}.items():
            model(**batch).loss.backward()
            gradients[f"{name} {way}"] = gradient(model)
    keep("padded", **gradients)


def made_too_early(sampler):
    try:
        next(iter(sampler))
    except mlpack.MlpackError as error:
        keep("early", error=str(error))


def crashed_before_a_checkpoint():
    def run(callbacks=None):
        trainer = build("llama", PackedDataset("packed"), callbacks=callbacks)
        mlpack.hf.attach(trainer, trace="runs/again").train()

    with contextlib.suppress(KeyboardInterrupt):
        run([Crash()])
    run()


def first_start():
    packed_apart()
    predicted()
    sharded()
    on_padded_batches()
    sharded_under_attach()
    crashed_before_a_checkpoint()
    for kind in ("llama", "sft", "bert"):
        measured(kind)
    long_run("llama", "resumed_llama", callbacks=[Kill()])


def second_start():
    resumed_and_unbroken("llama")
    long_run("sft", "resumed_sft", callbacks=[Kill()])


def third_start():
    resumed_and_unbroken("sft")


def resumed_and_unbroken(kind):
    name = f"resumed_{kind}"
    long_run(kind, name, resume=True)
    long_run(kind, f"unbroken_{kind}", seed=recorded_seed(Path(name)))


def as_rank(rank, meeting, job):
    _, loopback_interface = socket.if_nameindex()[0]
    os.environ.update(
        GLOO_SOCKET_IFNAME=loopback_interface,
        MASTER_ADDR="127.0.0.1",
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE="2",
        LOCAL_WORLD_SIZE="2",
    )
    early = PackSampler(PackedDataset("packed"), 1)
    dist.init_process_group(init_method=f"file://{meeting}/ranks", rank=rank, world_size=2)
    made_too_early(early)
    job()
    dist.barrier()


def on_two_ranks(job):
    """Returns the exit codes."""
    meeting = Path(tempfile.mkdtemp(dir=".")).absolute()
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=as_rank, args=(rank, meeting, job)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    return {process.exitcode for process in ranks}


if __name__ == "__main__":
    torch.set_num_threads(1)  # a pool of threads would not survive the fork
    seeded_model().save_pretrained("model")
    # The first rank to die may take the other with it.
    assert -signal.SIGKILL in on_two_ranks(first_start)
    assert -signal.SIGKILL in on_two_ranks(second_start)
    assert on_two_ranks(third_start) == {0}
