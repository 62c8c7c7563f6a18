"""TRL's `SFTTrainer`, with a constructor that lets a `PackedDataset` through.

TRL's own takes only Hugging Face's data sets, and cuts and filters them before `attach` can be
called. So it is given a stand-in, and the packs are put back untouched.
"""

from __future__ import annotations

import inspect
from typing import Any

import trl
from datasets import Dataset

from mlpack.training.datasets.dataset import PackedDataset

_DATA_ARGUMENTS = ("train_dataset", "eval_dataset")


class SFTTrainer(trl.SFTTrainer):
    """It takes TRL's arguments. Call `attach` on it before you train."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(super().__init__).bind(*args, **kwargs)
        given = {name: call.arguments.get(name) for name in _DATA_ARGUMENTS}
        call.arguments.update({name: _stand_in(data) for name, data in given.items()})
        super().__init__(*call.args, **call.kwargs)
        for name, data in given.items():
            setattr(self, name, _put_back(data, getattr(self, name)))


def _stand_in(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _stand_in(each) for name, each in data.items()}
    if isinstance(data, PackedDataset):
        return Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})
    return data


def _put_back(given: Any, prepared: Any) -> Any:
    if isinstance(given, dict):
        return {name: _put_back(each, prepared[name]) for name, each in given.items()}
    return given if isinstance(given, PackedDataset) else prepared
