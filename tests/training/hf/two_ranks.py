"""Every run that test_two_ranks.py judges. The ranks are forked, so the imports are paid once."""

import multiprocessing
import os
import signal
import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from datasets import Dataset
from tiny_chats import chat_rows, seeded_model, with_labels
from tiny_trainers import Gradients, build, flat
from transformers import TrainerCallback

import mlpack.hf
from mlpack.torch import PackedDataset
from mlpack.traces.recorded_files import recorded_seed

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


def first_start():
    packed_apart()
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
    dist.init_process_group("gloo", f"file://{meeting}/ranks", rank=rank, world_size=2)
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
    # The first rank to die may take the other with it.
    assert -signal.SIGKILL in on_two_ranks(first_start)
    assert -signal.SIGKILL in on_two_ranks(second_start)
    assert on_two_ranks(third_start) == {0}
