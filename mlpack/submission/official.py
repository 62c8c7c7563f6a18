"""The one door to the installed `mlperf-logging`: its rounds, rule files, run counts and reference points.

Its rule files embed Python, which is compiled and run here and nowhere else. A name from a log can only pick
among the files that the package's own folder lists.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import mlperf_logging
import yaml
from mlperf_logging import benchmark_meta

_ROOT = Path(mlperf_logging.__file__).parent
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True)
class Snippet:
    text: str
    code: CodeType | None  # None if the package ships one that does not compile

    def run(self, state: dict[str, Any], names: dict[str, Any] | None = None) -> Any:
        if self.code is None:
            raise SyntaxError(self.text)
        return eval(self.code, state, names)


@dataclass(frozen=True)
class KeyRule:
    requirement: str
    before: list[Snippet]
    checks: list[Snippet]
    after: list[Snippet]
    first_checks: list[Snippet]
    at_least_once: list[Snippet]


@dataclass(frozen=True)
class RuleFile:
    name: str
    begin: list[Snippet]
    keys: dict[str, KeyRule]
    end: list[Snippet]
    end_checks: list[Snippet]


@cache
def rulesets() -> list[str]:
    names = (
        re.fullmatch(r"training_(\d+\.\d+\.\d+)", path.name)
        for path in (_ROOT / "compliance_checker").iterdir()
    )
    return sorted((name[1] for name in names if name), key=version)


def version(ruleset: str) -> tuple[int, ...]:
    return tuple(map(int, ruleset.split(".")))


def benchmarks() -> list[str]:
    return sorted(benchmark_meta.get_result_file_counts("training"))


def required_runs(benchmark: str | None) -> int | None:
    return benchmark_meta.get_result_file_counts("training").get(benchmark)


def tolerated_runs(benchmark: str | None) -> int:
    """How many of the slowest and of the fastest runs the olympic mean leaves out."""
    return 4 if benchmark == "unet3d" else 1


def fresh_state(enqueue: Callable[[str], None]) -> dict[str, Any]:
    """The names that snippets expect. Old ones print, which must not reach our output."""
    helpers = {
        "is_integer": lambda value: abs(round(value) - value) < 1e-5,
        "print": lambda *_: None,
    }
    return {"s": {}, "enqueue_config": enqueue, "math": math, **helpers}


def rule_file(name: str) -> RuleFile | None:
    path = _listed("compliance_checker", "*.yaml").get(name)
    return None if path is None else _load(name, path)


def reference_table(ruleset: str, benchmark: str) -> dict[str, Any] | None:
    path = _listed("rcp_checker", "*.json").get(f"training_{ruleset}/rcps_{benchmark}.json")
    return None if path is None else json.loads(path.read_text())


@cache
def _listed(folder: str, pattern: str) -> dict[str, Path]:
    return {
        f"{path.parent.name}/{path.name}": path
        for path in (_ROOT / folder).glob(f"training_*/{pattern}")
    }


@cache
def _load(name: str, path: Path) -> RuleFile:
    blocks: dict[str, dict[str, Any]] = {}
    keys = {}
    for block in yaml.load(path.read_text(), _LOADER) or []:
        kind, body = next(iter(block.items()))
        if kind == "KEY":
            keys[body["NAME"]] = KeyRule(
                body.get("REQ", "OPTIONAL"),
                _snippets(body.get("PRE"), "exec"),
                _snippets(body.get("CHECK"), "eval"),
                _snippets(body.get("POST"), "exec"),
                _snippets(body.get("FIRST_CHECK"), "eval"),
                _snippets(body.get("ATLEAST_ONE_CHECK"), "eval"),
            )
        blocks[kind] = body
    begin, end = blocks.get("BEGIN", {}), blocks.get("END", {})
    return RuleFile(
        name,
        _snippets(begin.get("CODE"), "exec"),
        keys,
        _snippets(end.get("PRE"), "exec"),
        _snippets(end.get("CHECK"), "eval"),
    )


def _snippets(source: str | list[str] | None, mode: str) -> list[Snippet]:
    return [
        _compile(text.strip(), mode)
        for text in ([source] if isinstance(source, str) else source or [])
    ]


@cache
def _compile(text: str, mode: str) -> Snippet:
    try:
        return Snippet(text, compile(text, "<mlperf-logging>", mode))
    except SyntaxError:
        return Snippet(text, None)
