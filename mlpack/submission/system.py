"""A system description: `systems/<name>.json`."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlpack.errors import MlpackError, brief
from mlpack.files import read_small

_MAX_BYTES = 1 << 20
_HOST = (
    "processors_per_node",
    "memory_capacity",
    "memory_configuration",
    "storage_type",
    "storage_capacity",
)
_PROCESSOR = ("model_name", "core_count", "vcpu_count", "frequency", "caches", "interconnect")
_ACCELERATOR = (
    "model_name",
    "host_interconnect",
    "frequency",
    "on-chip_memories",
    "memory_configuration",
)
REQUIRED_FIELDS = (
    *("submitter", "division", "status", "system_name", "number_of_nodes", "accelerators_per_node"),
    *(f"host_{name}" for name in (*_HOST, "networking", "networking_topology")),
    *(f"host_processor_{name}" for name in _PROCESSOR),
    *(
        f"accelerator_{name}"
        for name in (*_ACCELERATOR, "memory_capacity", "interconnect", "interconnect_topology")
    ),
    *("cooling", "hw_notes", "framework", "other_software_stack", "operating_system", "sw_notes"),
)
# Required from round 4.0.
STATUSES = (
    "Available on-premise",
    "Available cloud",
    "Research, Development, or Internal (RDI)",
    "Preview",
)


@dataclass(frozen=True)
class System:
    path: Path
    fields: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None
    fault_line: int | None = None

    @property
    def division(self) -> str | None:
        stated = str(self.fields.get("division")).lower()
        return stated if stated in ("closed", "open") else None

    @property
    def accelerators(self) -> int | None:
        try:
            count = float(self.fields["number_of_nodes"]) * float(
                self.fields["accelerators_per_node"]
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        return round(count) if 1 <= count < 1e9 else None


def read_system(path: Path) -> System:
    if not os.path.isfile(path):
        return System(path, fault="the system description is missing")
    try:
        fields = json.loads(read_small(path, _MAX_BYTES))
    except (ValueError, RecursionError, OSError) as error:
        cause = (
            error.cause if isinstance(error, MlpackError) else brief(getattr(error, "msg", error))
        )
        return System(
            path,
            fault=f"it cannot be read as JSON: {cause}",
            fault_line=getattr(error, "lineno", None),
        )
    return (
        System(path, fields)
        if isinstance(fields, dict)
        else System(path, fault="it is not a JSON object")
    )
