"""Pack training sequences into full rows, and check that training on them follows MLPerf's rules.

The names here, and those in `mlpack.torch`, are the public API. They load on first use, to keep
start-up quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlpack._version import __version__ as __version__

# For type checkers and editors. A test keeps these the same as the table below.
if TYPE_CHECKING:
    from mlpack.checks.audit import audit as audit
    from mlpack.checks.check import check as check
    from mlpack.checks.engine.rule_files import (
        Rule as Rule,
        RuleSet as RuleSet,
        load_rules as load_rules,
    )
    from mlpack.checks.submission.logs.emit import log_packing as log_packing
    from mlpack.common.errors import MlpackError as MlpackError
    from mlpack.common.results import (
        Chart as Chart,
        Finding as Finding,
        LogVerdict as LogVerdict,
        OrderSummary as OrderSummary,
        PackSummary as PackSummary,
        Plan as Plan,
        PlanSummary as PlanSummary,
        PrepareSummary as PrepareSummary,
        Report as Report,
        ResultSetVerdict as ResultSetVerdict,
        UnpackSummary as UnpackSummary,
    )
    from mlpack.jobs.pack.job import pack as pack
    from mlpack.jobs.pack_dataset.job import pack_dataset as pack_dataset
    from mlpack.jobs.plan import plan as plan
    from mlpack.jobs.prepare.job import prepare as prepare
    from mlpack.jobs.unpack import unpack as unpack
    from mlpack.order.recording.recorder import TraceRecorder as TraceRecorder
    from mlpack.order.recording.traced import trace as trace
    from mlpack.order.write_order import write_order as write_order
    from mlpack.packing.planner import pack_lengths as pack_lengths
    from mlpack.packing.problem import Packs as Packs
    from mlpack.report.write import write_report as write_report
    from mlpack.training.expand import sequence_expand as sequence_expand

_HOMES = {
    "Chart": "common.results",
    "Finding": "common.results",
    "LogVerdict": "common.results",
    "MlpackError": "common.errors",
    "OrderSummary": "common.results",
    "PackSummary": "common.results",
    "Packs": "packing.problem",
    "Plan": "common.results",
    "PlanSummary": "common.results",
    "PrepareSummary": "common.results",
    "Report": "common.results",
    "ResultSetVerdict": "common.results",
    "Rule": "checks.engine.rule_files",
    "RuleSet": "checks.engine.rule_files",
    "TraceRecorder": "order.recording.recorder",
    "UnpackSummary": "common.results",
    "audit": "checks.audit",
    "check": "checks.check",
    "load_rules": "checks.engine.rule_files",
    "log_packing": "checks.submission.logs.emit",
    "pack": "jobs.pack.job",
    "pack_dataset": "jobs.pack_dataset.job",
    "pack_lengths": "packing.planner",
    "plan": "jobs.plan",
    "prepare": "jobs.prepare.job",
    "sequence_expand": "training.expand",
    "trace": "order.recording.traced",
    "unpack": "jobs.unpack",
    "write_order": "order.write_order",
    "write_report": "report.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("hf", "torch"):  # each needs an extra, so `import *` must not load it
        return import_module(f"mlpack.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mlpack' has no attribute {name!r}")
    return getattr(import_module(f"mlpack.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
