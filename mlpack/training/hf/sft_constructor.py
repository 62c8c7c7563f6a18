"""Let a `PackedDataset` through the constructor of TRL's `SFTTrainer`.

That constructor takes only Hugging Face's data sets, and cuts and filters them before `attach` can
be called. So it is given a stand-in, and the packs are put back untouched. Any other call of it is
left as it is. TRL takes seconds to import, so this waits until the program imports it.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from mlpack.errors import MlpackError
from mlpack.training.data.dataset import PackedDataset

_MODULE = "trl.trainer.sft_trainer"
_DATA_ARGUMENTS = ("train_dataset", "eval_dataset")
# Until `attach`, these would serve the packs through TRL's own columns, which lose the masks.
_LOADERS = ("get_train_dataloader", "get_eval_dataloader")


@functools.cache
def admit_packed_datasets() -> None:
    if _MODULE in sys.modules:
        _wrap_constructor(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _WhenImported())


def is_sft_trainer(trainer: object) -> bool:
    return _MODULE in sys.modules and isinstance(trainer, sys.modules[_MODULE].SFTTrainer)


def release_loaders(trainer: Any) -> None:
    for name in _LOADERS:
        vars(trainer).pop(name, None)


class _WhenImported:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_wrap(module: ModuleType) -> None:
            execute(module)
            _wrap_constructor(module)

        spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def _wrap_constructor(module: ModuleType) -> None:
    construct: Callable[..., None] = module.SFTTrainer.__init__

    @functools.wraps(construct)
    def construct_with_packs(trainer: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(construct).bind(trainer, *args, **kwargs)
        given = {name: call.arguments.get(name) for name in _DATA_ARGUMENTS}
        packed = {name: data for name, data in given.items() if _holds_packs(data)}
        call.arguments.update({name: _stand_in(data) for name, data in packed.items()})
        construct(*call.args, **call.kwargs)
        for name, data in packed.items():
            setattr(trainer, name, _put_back(data, getattr(trainer, name)))
        if packed:
            vars(trainer).update(dict.fromkeys(_LOADERS, _refuse))

    module.SFTTrainer.__init__ = construct_with_packs


def _holds_packs(data: Any) -> bool:
    if isinstance(data, dict):
        return any(map(_holds_packs, data.values()))
    return isinstance(data, PackedDataset)


def _stand_in(data: Any) -> Any:
    from datasets import Dataset

    if isinstance(data, dict):
        return {name: _stand_in(each) for name, each in data.items()}
    if isinstance(data, PackedDataset):
        return Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})
    return data


def _put_back(given: Any, prepared: Any) -> Any:
    if isinstance(given, dict):
        return {name: _put_back(each, prepared[name]) for name, each in given.items()}
    return given if isinstance(given, PackedDataset) else prepared


def _refuse(*_: object) -> NoReturn:
    cause = "SFTTrainer cannot serve a PackedDataset by itself"
    raise MlpackError(cause, "Call mlpack.hf.attach(trainer) first.")
