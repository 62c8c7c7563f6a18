"""The cause of repeats in words, with the remedy in the usual loaders' own terms."""

from __future__ import annotations

from typing import assert_never

from mlpack.checks.coverage.repeat_causes import (
    Cause,
    CopiesInStep,
    NewOrder,
    RanksOverlap,
    Replacement,
    Replay,
    ServedTwice,
    SharedShard,
    UnshardedWorkers,
)

_SHARD_BY_RANK = (
    "shard it by data-parallel rank (PyTorch: DistributedSampler; Hugging Face: "
    "split_dataset_by_node; WebDataset: nodesplitter=split_by_node; Grain: ShardOptions; "
    "tf.data: shard)"
)
_SHARD_BY_WORKER = (
    "give each worker its own share (PyTorch: split an IterableDataset by get_worker_info(); "
    "WebDataset: split_by_worker)"
)
_RESTORE_STATE = (
    "restore the loader's state (state_dict and load_state_dict in StatefulDataLoader, "
    "Hugging Face and MosaicML; get_state and set_state in Grain)"
)


def explain(cause: Cause | None) -> str:
    match cause:
        case SharedShard(rank, other_rank):
            return f"Ranks {rank} and {other_rank} read the same data: {_SHARD_BY_RANK}"
        case RanksOverlap(rank, other_rank):
            return (
                f"Ranks such as {rank} and {other_rank} read each other's samples, and never their "
                "own twice. Either they shuffle with different seeds before sharding, or the data "
                f"is not sharded: give all ranks the same seed, and {_SHARD_BY_RANK}"
            )
        case UnshardedWorkers(workers):
            who = "The loader's workers" if workers is None else f"The loader's {workers} workers"
            return f"{who} are not sharded, so each reads the same data: {_SHARD_BY_WORKER}"
        case CopiesInStep(has_ranks=True):
            return (
                "A rank has its samples more than once in a step, as when its workers are not "
                f"sharded: {_SHARD_BY_WORKER}"
            )
        case CopiesInStep():
            return (
                "A step holds its samples more than once, as when ranks read the same data or "
                f"workers are not sharded: {_SHARD_BY_RANK}, and {_SHARD_BY_WORKER}. "
                "A rank column would tell which"
            )
        case Replay(first_step, last_step):
            return (
                f"Steps {first_step} to {last_step} were replayed, as after a restart that does "
                f"not restore the loader or trim the trace: {_RESTORE_STATE}, and give the "
                "recorder resume_at"
            )
        case ServedTwice(first_step, last_step):
            return (
                f"Some of the data of steps {first_step} to {last_step} comes again among new "
                "samples, as when a loader serves a shard or a chunk twice"
            )
        case None:
            return (
                "Usually the data holds copies, or samples are drawn with replacement, or ranks or "
                "workers overlap. If these only pad the end of an epoch, give --samples"
            )
        case NewOrder(step):
            return (
                f"A new order starts at about step {step}, as when a run resumes with a seed drawn "
                f"anew: keep the seed in the checkpoint, and {_RESTORE_STATE}"
            )
        case Replacement(of_stretches=True):
            return (
                "Whole stretches of data come again, as when shards are sampled with replacement, "
                "or shuffled with a new seed on resume: read each shard once per epoch "
                "(WebDataset: resampled=False), and keep the seed in the checkpoint"
            )
        case Replacement():
            return (
                "That looks like sampling with replacement: draw a permutation (PyTorch: "
                "replacement=False in RandomSampler or WeightedRandomSampler; Hugging Face: "
                'no stopping_strategy="all_exhausted" in interleave_datasets)'
            )
        case _:
            assert_never(cause)
