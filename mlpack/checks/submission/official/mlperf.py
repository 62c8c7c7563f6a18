"""Facts from the installed `mlperf-logging`: its rounds, benchmarks, run counts and data files.

A round is named by its ruleset: "5.0.0" for MLPerf Training, and "hpc_3.0.0" for MLPerf HPC.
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

HPC_PREFIX = "hpc_"

_ROOT = Path(mlperf_logging.__file__).parent
_ROUND_FOLDER = re.compile(r"(?:training|hpc)_\d+\.\d+\.\d+")
_KEY_NAME = re.compile(r"NAME:\s*['\"]?(\w+)")

# How many of the slowest runs, and of the fastest, the olympic mean leaves out.
_DROPPED_RUNS = 1
_DROPPED_RUNS_OF_UNET3D = 4


@cache
def rulesets(*, hpc: bool = False) -> list[str]:
    """The rounds that the package has rules for, oldest first."""
    folders = [path.name for path in (_ROOT / "compliance_checker").iterdir()]
    names = [name.removeprefix("training_") for name in folders if _ROUND_FOLDER.fullmatch(name)]
    return sorted((name for name in names if is_hpc(name) == hpc), key=version)


def is_hpc(ruleset: str) -> bool:
    return ruleset.startswith(HPC_PREFIX)


def version(ruleset: str) -> tuple[int, ...]:
    return tuple(map(int, ruleset.removeprefix(HPC_PREFIX).split(".")))


def folder(ruleset: str) -> str:
    """The name of the package's folders for this round."""
    return ruleset if is_hpc(ruleset) else f"training_{ruleset}"


def has_old_log_format(ruleset: str) -> bool:
    """Round 0.6 has MLLOG lines of another shape, with times in seconds."""
    return ruleset.startswith("0.6")


def ticks_per_second(ruleset: str) -> int:
    return 1 if has_old_log_format(ruleset) else 1000


def benchmarks() -> list[str]:
    return sorted(_run_counts())


def benchmarks_of(ruleset: str) -> list[str]:
    """The folders that the package checker looks into."""
    usage, _, number = folder(ruleset).partition("_")
    return benchmark_meta.get_allowed_benchmarks(usage, number)


def required_runs(benchmark: str | None) -> int | None:
    """None for a name that is no benchmark."""
    return _run_counts().get(benchmark or "")


def dropped_runs(benchmark: str | None) -> int:
    """How many runs the olympic mean leaves out at each end, and so how many may fail."""
    return _DROPPED_RUNS_OF_UNET3D if benchmark == "unet3d" else _DROPPED_RUNS


def rule_file_text(name: str) -> str | None:
    """`name` is like "training_5.0.0/common.yaml"."""
    path = _listed("compliance_checker", "*.yaml").get(name)
    return None if path is None else path.read_text()


@cache
def ruled_keys(ruleset: str) -> frozenset[str]:
    """The MLLOG keys that any rule file of the round names."""
    paths = (_ROOT / "compliance_checker" / folder(ruleset)).glob("*.yaml")
    return frozenset(key for path in paths for key in _KEY_NAME.findall(path.read_text()))


def reference_table(ruleset: str, benchmark: str) -> dict[str, Any]:
    """The reference convergence points as the package stores them; empty if it has none."""
    path = _listed("rcp_checker", "*.json").get(f"{folder(ruleset)}/rcps_{benchmark}.json")
    return {} if path is None else json.loads(path.read_text())


@cache
def _run_counts() -> dict[str, int]:
    counts = benchmark_meta.get_result_file_counts
    return counts("training") | counts("hpc")


@cache
def _listed(checker: str, pattern: str) -> dict[str, Path]:
    paths = (_ROOT / checker).glob(f"*/{pattern}")
    return {f"{path.parent.name}/{path.name}": path for path in paths}
