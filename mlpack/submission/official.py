"""Facts from the installed `mlperf-logging`: its rounds, benchmarks, run counts and data files.

A name from a log can only pick among the files that the package's own folder lists.
"""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import mlperf_logging
from mlperf_logging import benchmark_meta

_ROOT = Path(mlperf_logging.__file__).parent
_ROUND_FOLDER = re.compile(r"training_(\d+\.\d+\.\d+)")

# How many of the slowest runs, and of the fastest, the olympic mean leaves out.
_DROPPED_RUNS = 1
_DROPPED_RUNS_OF_UNET3D = 4


@cache
def rulesets() -> list[str]:
    """The rounds that the package has rules for, oldest first, such as "5.0.0"."""
    folders = (_ROOT / "compliance_checker").iterdir()
    matches = (_ROUND_FOLDER.fullmatch(folder.name) for folder in folders)
    return sorted((match[1] for match in matches if match), key=version)


def version(ruleset: str) -> tuple[int, ...]:
    return tuple(map(int, ruleset.split(".")))


def has_old_log_format(ruleset: str) -> bool:
    """Round 0.6 has MLLOG lines of another shape, with times in seconds."""
    return ruleset.startswith("0.6")


def benchmarks() -> list[str]:
    return sorted(benchmark_meta.get_result_file_counts("training"))


def required_runs(benchmark: str | None) -> int | None:
    """None for a name that is no benchmark."""
    return benchmark_meta.get_result_file_counts("training").get(benchmark)


def dropped_runs(benchmark: str | None) -> int:
    """How many runs the olympic mean leaves out at each end, and so how many may fail."""
    return _DROPPED_RUNS_OF_UNET3D if benchmark == "unet3d" else _DROPPED_RUNS


def rule_file_text(name: str) -> str | None:
    """`name` is like "training_5.0.0/common.yaml"."""
    path = _listed("compliance_checker", "*.yaml").get(name)
    return None if path is None else path.read_text()


def reference_table(ruleset: str, benchmark: str) -> dict[str, Any]:
    """The reference convergence points as the package stores them; empty if it has none."""
    path = _listed("rcp_checker", "*.json").get(f"training_{ruleset}/rcps_{benchmark}.json")
    return {} if path is None else json.loads(path.read_text())


@cache
def _listed(folder: str, pattern: str) -> dict[str, Path]:
    paths = (_ROOT / folder).glob(f"training_*/{pattern}")
    return {f"{path.parent.name}/{path.name}": path for path in paths}
