"""A run's course: its blend and its size of step, and where it last changed one of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from mlpack.common.errors import MlpackError
from mlpack.order.pack_order import PackOrder, Start

FIRST_VERSION = 1
# Only for a changed course, which a reader of version 1 would take for the first.
CHANGED_VERSION = 2


class CourseStart(NamedTuple):
    """Where the course begins."""

    epoch: int = 0
    step: int = 0
    place: int = 0  # the packs of that epoch that came before


def course_fields(order: PackOrder, origin: CourseStart) -> dict[str, int]:
    """For a sampler's state, which is a flat dict of integers."""
    fields = {"version": FIRST_VERSION}
    if order.is_blend:
        fields |= _numbered("part", order.parts)
    if origin != CourseStart():
        fields |= {
            "version": CHANGED_VERSION,
            **{f"origin_{name}": value for name, value in origin._asdict().items()},
            "blend_epoch": order.start.epoch,
            "was_alone": int(order.start.was_alone),
            **_numbered("taken", order.start.taken),
        }
    return fields


def saved_course(state: Mapping[str, Any], now: PackOrder) -> tuple[PackOrder, CourseStart]:
    """The saved run's sets are the first of those that there are `now`."""
    origin = CourseStart()
    start = Start()
    if state["version"] == CHANGED_VERSION:
        origin = CourseStart(*(state[f"origin_{name}"] for name in CourseStart._fields))
        start = Start(state["blend_epoch"], _listed("taken", state), bool(state["was_alone"]))
    weights = state.get("weights", 0)  # the first release had none
    parts = list(_listed("part", state)) or (now.parts if weights else now.sizes[:1])
    if len(parts) <= len(now.sizes):
        order = PackOrder(now.sizes[: len(parts)], None, parts=parts, start=start)
        if order.weights_checksum == weights:
            return order, origin
    if weights and not _listed("part", state):
        cause = "this state is from a release that did not record a blend's weights"
        raise MlpackError(cause, "Resume with the same sets and weights, and save it again.")
    remedy = "Give those first, in their order, and new ones after them. A weight of 0 rests a set."
    raise MlpackError("the saved run blended other sets", remedy)


def _numbered(name: str, values: Any) -> dict[str, int]:
    return {f"{name}_{number}": int(value) for number, value in enumerate(values)}


def _listed(name: str, state: Mapping[str, Any]) -> tuple[int, ...]:
    count = sum(key.startswith(f"{name}_") for key in state)
    return tuple(state[f"{name}_{number}"] for number in range(count))
