"""Pack variable-length training sequences into full rows, and check that training on them follows MLPerf's rules.

The names here, and those in `mlpack.torch`, are the public API. They load on first use, to keep start-up quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlpack._version import __version__ as __version__

if TYPE_CHECKING:
    from mlpack.checks.audit import audit
    from mlpack.checks.check import check
    from mlpack.checks.rule_files import load_rules
    from mlpack.errors import MlpackError
    from mlpack.packing.planner import pack_lengths
    from mlpack.pipeline.job import pack
    from mlpack.pipeline.plan import plan
    from mlpack.pipeline.unpack import unpack
    from mlpack.report.write import write_report
    from mlpack.results import Finding, Report
    from mlpack.submission.emit import log_packing
    from mlpack.traces.planned import write_order
    from mlpack.traces.recorder import TraceRecorder
    from mlpack.training.expand import sequence_expand

_HOMES = {
    "Finding": "results",
    "MlpackError": "errors",
    "Report": "results",
    "TraceRecorder": "traces.recorder",
    "audit": "checks.audit",
    "check": "checks.check",
    "load_rules": "checks.rule_files",
    "log_packing": "submission.emit",
    "pack": "pipeline.job",
    "pack_lengths": "packing.planner",
    "plan": "pipeline.plan",
    "sequence_expand": "training.expand",
    "unpack": "pipeline.unpack",
    "write_order": "traces.planned",
    "write_report": "report.write",
}
__all__ = [
    "Finding",
    "MlpackError",
    "Report",
    "TraceRecorder",
    "audit",
    "check",
    "load_rules",
    "log_packing",
    "pack",
    "pack_lengths",
    "plan",
    "sequence_expand",
    "unpack",
    "write_order",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mlpack' has no attribute {name!r}")
    return getattr(import_module(f"mlpack.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
