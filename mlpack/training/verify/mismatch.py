"""How a check says that a model would change, or cannot run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from mlpack.common.errors import MlpackError, brief


class Mismatch(Exception):
    """Why this model does not compute the same on these batches. The text is a whole clause."""


@contextmanager
def faults_as_mismatch(subject: str) -> Iterator[None]:
    try:
        with _CheckedLookups():
            yield
    except (torch.OutOfMemoryError, Mismatch):
        raise
    except MlpackError as error:
        raise Mismatch(error.cause) from error
    except Exception as error:  # a model may raise anything at inputs that it did not expect
        raise Mismatch(f"{subject} raises {type(error).__name__}: {brief(error)}") from error


class _CheckedLookups(TorchFunctionMode):
    """On CUDA, an index past an embedding's end would end the process."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.embedding:
            indices, table = args[:2]
            # DeepSpeed's sharded tables are empty between their uses.
            if len(table) and ((indices < 0) | (indices >= len(table))).any():
                raise IndexError(
                    f"{int(indices.max()):,} is looked up among {len(table):,} entries"
                )
        return func(*args, **(kwargs or {}))
