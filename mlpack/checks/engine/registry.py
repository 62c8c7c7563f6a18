"""`@check("name")` gives a function the stable name by which rule files call it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import TypeVar, get_type_hints

from mlpack.checks.engine.figures import Figure
from mlpack.checks.engine.outcome import Outcomes
from mlpack.checks.engine.schedules import Schedule

CheckFunction = TypeVar("CheckFunction", bound=Callable[..., Outcomes])

# The tables that a rule may have, with the class of their rows.
TABLES = {"schedules": Schedule, "figures": Figure}


class Aspect(Flag):
    """What a check judges of a run. A blend's steps are taken whole, and its samples set by set."""

    STEPS = auto()
    SAMPLES = auto()
    BOTH = STEPS | SAMPLES


@dataclass(frozen=True)
class Check:
    function: Callable[..., Outcomes]
    evidence_class: type
    thresholds: frozenset[str]
    tables: frozenset[str]
    is_official: bool
    aspect: Aspect
    rests_on: tuple[str, ...]


# Filled as the rule modules are imported. `mlpack.checks.engine.catalogue` imports them all.
REGISTERED: dict[str, Check] = {}


def check(
    name: str,
    *,
    official: bool = False,
    aspect: Aspect = Aspect.SAMPLES,
    rests_on: tuple[str, ...] = (),
) -> Callable[[CheckFunction], CheckFunction]:
    """Register a check. Users' rule files hold `name`, so it never changes once released.

        @check("claimed_ratio")
        def claim_is_measured(audit: Audit, *, tolerance: float) -> Outcomes: ...

    The check runs on evidence of the class that its first parameter is annotated with. Its
    keyword-only parameters are its thresholds, whose values come from the rule file. One that is
    named for one of the `TABLES` gets that instead.

    An `official` check is part of what the official checkers decide.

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
            aspect=aspect,
            rests_on=rests_on,
        )
        return function

    return register
