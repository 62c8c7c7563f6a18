"""A system description: `systems/<name>.json`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlpack.common.choices import Division
from mlpack.common.errors import MlpackError, brief
from mlpack.storage import read_small

_MAX_BYTES = 1 << 20
_MAX_ACCELERATORS = 1e9  # a larger count is a mistake in the file

# mlperf-logging has these only inside its checker's code, so they are listed again here.
REQUIRED_FIELDS = (
    "submitter",
    "division",
    "status",
    "system_name",
    "number_of_nodes",
    "accelerators_per_node",
    "host_processors_per_node",
    "host_memory_capacity",
    "host_memory_configuration",
    "host_storage_type",
    "host_storage_capacity",
    "host_networking",
    "host_networking_topology",
    "host_processor_model_name",
    "host_processor_core_count",
    "host_processor_vcpu_count",
    "host_processor_frequency",
    "host_processor_caches",
    "host_processor_interconnect",
    "accelerator_model_name",
    "accelerator_host_interconnect",
    "accelerator_frequency",
    "accelerator_on-chip_memories",
    "accelerator_memory_configuration",
    "accelerator_memory_capacity",
    "accelerator_interconnect",
    "accelerator_interconnect_topology",
    "cooling",
    "hw_notes",
    "framework",
    "other_software_stack",
    "operating_system",
    "sw_notes",
)
STATUSES = (
    "Available on-premise",
    "Available cloud",
    "Research, Development, or Internal (RDI)",
    "Preview",
)
# The official checker holds round 4.0 to these too, though that round accepted other words.
FIRST_ROUND_CHECKED_FOR_STATUS = (4, 0)
FIRST_ROUND_WITH_STATUSES = (4, 1)
# The official checker joins these as text, and raises an exception on anything else.
TEXT_FIELDS = (
    "submitter",
    "system_name",
    "host_processor_model_name",
    "host_processor_core_count",
    "accelerator_model_name",
    "accelerators_per_node",
    "framework",
)
PLACEHOLDER = re.compile(
    r"(?<![a-z0-9])(?:todo|tbd|fixme|placeholder|changeme|xxx+|to be filled)(?![a-z])"
    r"|^<[^<>]*>$|^\$\{\w+\}$|^\?+$|^(?:insert|fill[ _](?:in|me))(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class System:
    path: Path | None  # None for a set that does not lie in `results/<system>/<benchmark>`
    ruleset: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    fault: str | None = None  # why the file could not be read
    fault_line: int | None = None
    is_plain_utf8: bool = True  # the official checker reads no byte order mark

    @property
    def division(self) -> str | None:
        stated = str(self.fields.get("division")).lower()
        return stated if stated in list(Division) else None

    @property
    def accelerators(self) -> int | None:
        count = (self.number("number_of_nodes") or 0) * (self.number("accelerators_per_node") or 0)
        return round(count) if 1 <= count < _MAX_ACCELERATORS else None

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> float | None:
        try:
            return float(self.fields[name])
        except (KeyError, TypeError, ValueError, OverflowError):
            return None


def read_system(path: Path | None, ruleset: str) -> System:
    """Whatever is wrong with the file is noted in `System.fault`, and is not raised."""
    if path is None:
        return System(path, ruleset)
    if not os.path.isfile(path):
        return System(path, ruleset, fault="the system description is missing")
    try:
        content = read_small(path, _MAX_BYTES)
        fields = json.loads(content)
    except json.JSONDecodeError as error:
        return _not_json(path, ruleset, error.msg, error.lineno)
    except MlpackError as error:
        return _not_json(path, ruleset, error.cause)
    except (ValueError, RecursionError, OSError) as error:
        return _not_json(path, ruleset, str(error))
    if not isinstance(fields, dict):
        return System(path, ruleset, fault="it is not a JSON object")
    return System(path, ruleset, fields, is_plain_utf8=json.detect_encoding(content) == "utf-8")


def _not_json(path: Path, ruleset: str, cause: str, line: int | None = None) -> System:
    fault = f"it cannot be read as JSON: {brief(cause)}"
    return System(path, ruleset, fault=fault, fault_line=line)
