"""All that `attach` takes from the private parts of transformers, TRL and Accelerate.

Each use has no public way. The list also has what `unpad` takes from a configuration and from
PyTorch, in `training/attention`. A test checks that every name below still exists.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer

from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.hf.data import as_packs
from mlpack.training.hf.progress import ProgressCallback

SAMPLER_METHOD = "_get_train_sampler"  # a subclass that has its own is refused
TRAINER_NAMES = (SAMPLER_METHOD, "_load_from_checkpoint", "_save_checkpoint", "_train_batch_size")
SFT_TRAINER_NAMES = ("_metrics", "_prepare_dataset", "_skip_prepare_dataset")
CONFIG_NAMES = ("_attn_implementation",)
# The last is overridden, on the modules whose `forward` is intercepted.
MODULE_NAMES = ("_forward_hooks", "_forward_pre_hooks", "_replicate_for_data_parallel")
TORCH_C_NAMES = ("_are_functorch_transforms_active",)
PREPARED_MARK = "_is_accelerate_prepared"  # Accelerate puts it on a model


class PrivateOverrides(Trainer):
    model: Any
    _progress: ProgressCallback

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """No checkpoint may be ahead of any rank's trace, and callbacks hear of one too late."""
        self._progress.sync()
        if not self.args.enable_jit_checkpoint:  # that saves on a signal, which a rank may not get
            self.accelerator.wait_for_everyone()
        super()._save_checkpoint(*args, **kwargs)
        self._progress.keep_trace()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Some weights, such as Mixtral's experts, are saved under other names than they have.

        The trainer would pass them over, and go on with untrained ones.
        """
        unknown: list[str] = []
        with self.model.register_load_state_dict_post_hook(
            lambda _, keys: unknown.extend(keys.unexpected_keys)
        ):
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        if unknown:
            saved = type(self.model).from_pretrained(
                resume_from_checkpoint, config=self.model.config, dtype=self.model.dtype
            )
            self.model.load_state_dict(saved.state_dict())

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL's `evaluate` calls this on the data that it is given."""
        packs = as_packs(dataset, "`eval_dataset`")
        if isinstance(packs, PackedDataset):
            return packs
        return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]


def note_batch_size(trainer: Trainer) -> None:
    """The constructor keeps a copy, which the logs and the checkpoints show."""
    trainer._train_batch_size = trainer.args.train_batch_size


def was_prepared_by_trl(trainer: Any) -> bool:
    return not trainer._skip_prepare_dataset


def trl_metrics(trainer: Trainer) -> dict[str, dict[str, list[float]]]:
    """By mode, what TRL has noted since its last log. Other trainers have none."""
    return getattr(trainer, "_metrics", {})


@contextmanager
def without_metrics(trainer: Trainer) -> Iterator[None]:
    before = copy.deepcopy(trl_metrics(trainer))
    try:
        yield
    finally:
        trl_metrics(trainer).update(before)


def forget_preparation(trainer: Any) -> None:
    """After `evaluate`, Accelerate takes the model as prepared, and no gradients are shared."""
    if trainer.args.world_size == 1 or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        return
    modules = trainer.model_wrapped.modules()
    if not any(isinstance(module, DistributedDataParallel) for module in modules):
        vars(trainer.model).pop(PREPARED_MARK, None)
        trainer.model_wrapped = trainer.model
