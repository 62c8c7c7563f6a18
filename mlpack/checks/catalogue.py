"""The checks that a rule may call. A check's thresholds are its keyword-only parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import NamedTuple

from mlpack.checks.rules import (
    audit_rules,
    batch,
    coverage,
    logs,
    order,
    order_blocks,
    order_lengths,
    packing_signs,
    packs,
    result_sets,
)
from mlpack.checks.rules.outcome import Outcomes


class Check(NamedTuple):
    function: Callable[..., Outcomes]
    subject: str  # the evidence that it takes

    @property
    def thresholds(self) -> set[str]:
        parameters = inspect.signature(self.function).parameters
        return {
            name
            for name, parameter in parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }


CHECKS = {
    function.__name__: Check(function, subject)
    for module in (
        order,
        order_blocks,
        order_lengths,
        coverage,
        batch,
        packs,
        audit_rules,
        logs,
        result_sets,
        packing_signs,
    )
    for subject, functions in module.CHECKS.items()
    for function in functions
}
