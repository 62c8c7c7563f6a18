"""`@check("name")` gives a function the stable name by which rule files call it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, get_type_hints

from mlpack.checks.engine.figures import Figure
from mlpack.checks.engine.outcome import Outcomes
from mlpack.checks.engine.schedules import Schedule

CheckFunction = TypeVar("CheckFunction", bound=Callable[..., Outcomes])

# The tables that a rule may have, with the class of their rows.
TABLES = {"schedules": Schedule, "figures": Figure}


@dataclass(frozen=True)
class Check:
    function: Callable[..., Outcomes]
    evidence_class: type
    thresholds: frozenset[str]
    tables: frozenset[str]
    is_official: bool
    is_of_steps: bool
    rests_on: tuple[str, ...]


# Filled as the rule modules are imported. `mlpack.checks.engine.catalogue` imports them all.
REGISTERED: dict[str, Check] = {}


def check(
    name: str, *, official: bool = False, of_steps: bool = False, rests_on: tuple[str, ...] = ()
) -> Callable[[CheckFunction], CheckFunction]:
    """Register a check. Users' rule files hold `name`, so it never changes once released.

        @check("claimed_ratio")
        def claim_is_measured(audit: Audit, *, tolerance: float) -> Outcomes: ...

    The check runs on evidence of the class that its first parameter is annotated with. Its
    keyword-only parameters are its thresholds, whose values come from the rule file. One that is
    named for one of the `TABLES` gets that instead.

    An `official` check is part of what the official checkers decide. One `of_steps` judges a
    run's steps and not its samples, so it takes a blend whole, and not set by set.

    `rests_on` names the checks whose fault would make this one fail too. The engine then reports
    only theirs.
    """

    def register(function: CheckFunction) -> CheckFunction:
        if name in REGISTERED:
            raise ValueError(f"two checks are named {name!r}")
        evidence, *thresholds = inspect.signature(function).parameters
        REGISTERED[name] = Check(
            function,
            evidence_class=get_type_hints(function)[evidence],
            thresholds=frozenset(thresholds).difference(TABLES),
            tables=frozenset(thresholds).intersection(TABLES),
            is_official=official,
            is_of_steps=of_steps,
            rests_on=rests_on,
        )
        return function

    return register
