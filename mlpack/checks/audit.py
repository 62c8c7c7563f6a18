"""`audit`: someone else's packed data, and the ratio that they claim."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from mlpack.checks.judge import Policy, apply_rules
from mlpack.checks.rule_files import MLPERF, Scope, load_rules
from mlpack.checks.rules.audit_rules import Audit
from mlpack.errors import MlpackError, require_choice
from mlpack.evidence.packed.charts import charts_of_packed
from mlpack.evidence.packed.content import Comparison, Content
from mlpack.evidence.packed.inspection import Inspection
from mlpack.files import PathLike, explaining_os_errors
from mlpack.results import Report
from mlpack.sequences.packs import LENGTHS_DISAGREE
from mlpack.sources.discovery import find_source

_OPERATIONS_A_PARAMETER = 6  # for each token, forward and backward


def audit(
    packed: PathLike,
    *,
    source: PathLike | None = None,
    claim: float | None = None,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    too_long: str | None = None,
    split: str | None = None,
    column: str | None = None,
    params: float | None = None,
    step_seconds: float | None = None,
    packs_per_step: int | None = None,
    devices: int | None = None,
    rules: PathLike | None = None,
    waivers: PathLike | None = None,
    strict: bool = False,
    require: Iterable[str] = (),
) -> Report:
    """Recount `packed` from its tokens and judge it, as `mlpack audit` does. `Report.figures` has the counts."""
    from mlpack.packing.planner import require_settings

    require_settings(None, max_length, max_per_pack, 1)
    require_choice("--too-long", too_long or "error", ("error", "truncate", "drop"))
    machine = {
        "--params": params,
        "--step-seconds": step_seconds,
        "--packs-per-step": packs_per_step,
        "--devices": devices,
    }
    _require_positive({"--claim": claim, **machine})
    missing = [name for name, value in machine.items() if value is None]
    if 0 < len(missing) < len(machine) and missing != ["--params", "--step-seconds", "--devices"]:
        raise MlpackError(f"throughput needs {', '.join(missing)} too", "Give all four, or none.")
    with explaining_os_errors(packed):
        policy, rule_set = Policy(waivers, strict, require), load_rules(rules or MLPERF)
        original = None if source is None else find_source(source, split)
        inspection = Inspection(packed, max_length, max_per_pack, column)
        content = Content(inspection, original, too_long)
        inspection.run(content.keep)
        comparison = content.compare() if inspection.data else Comparison()
        evidence = Audit(
            inspection, comparison, original is not None, claim, _lower_bound(inspection)
        )
        findings = [
            finding
            for about in (inspection, evidence)
            for finding in apply_rules(rule_set, Scope(), about, str(packed))
        ]
    findings, notes = policy.decide(findings, str(packed))
    figures = _figures(evidence, packs_per_step)
    if params and step_seconds and packs_per_step and devices and inspection.data:
        figures["throughput"] = _throughput(
            inspection, params, step_seconds, packs_per_step, devices
        )
    passed_over = [
        *(inspection.data.source.passed_over if inspection.data else ()),
        *(original.passed_over if original else ()),
    ]
    if strays := [name for name in passed_over if not name.startswith("_")]:
        notes.append(f"passed over: {', '.join(strays[:10])}" + ", ..." * (len(strays) > 10))
    unchecked = ["content not compared: no --source"] * (original is None)
    return Report(
        findings,
        [rule_set.name],
        figures,
        charts=charts_of_packed(inspection),
        unchecked=unchecked,
        notes=notes,
    )


def _require_positive(values: dict[str, float | None]) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise MlpackError(f"{name} is {value}", "Give a number above 0.")


def _lower_bound(inspection: Inspection) -> int | None:
    from mlpack.packing.planner import count_packs
    from mlpack.packing.problem import MAX_LENGTH, Histogram, Problem

    max_length, max_per_pack = (limit.value for limit in inspection.limits)
    if (
        not inspection.data
        or not max_length
        or max_length > MAX_LENGTH
        or not inspection.length_counts[1:].any()
    ):
        return None
    if (
        LENGTHS_DISAGREE in inspection.faults
    ):  # damaged lengths prove nothing, so only the totals count
        return max(
            -(-inspection.tokens // max_length),
            -(-inspection.sequences // (max_per_pack or max_length)),
        )
    counts = inspection.length_counts[: max_length + 1].copy()
    counts[-1] += inspection.length_counts[
        max_length + 1 :
    ].sum()  # a sequence that is too long takes a whole pack
    return count_packs(
        Problem(Histogram.from_counts(counts), max_length, max_per_pack or 0), "optimal", 0
    )[1]


def _figures(evidence: Audit, packs_per_step: int | None) -> dict[str, Any]:
    inspection, comparison = evidence.inspection, evidence.comparison
    length, count = inspection.limits
    counts = {
        "sequences": inspection.sequences,
        "tokens": inspection.tokens,
        "packs": inspection.packs,
    }
    compared = {
        "intact": comparison.intact,
        "missing": comparison.missing.count,
        "repeated": comparison.repeated.count,
    }
    ratio = inspection.ratio
    return {
        "format": inspection.data and inspection.data.format,
        **(counts if ratio else dict.fromkeys(counts)),
        "ratio": ratio,
        "efficiency": inspection.tokens / (inspection.packs * length.value)
        if ratio and length.value
        else None,
        "lower_bound_packs": evidence.lower_bound,
        "max_length": length.value,
        "max_length_origin": length.origin,
        "max_per_pack": count.value,
        "max_per_pack_origin": count.origin,
        "claim": evidence.claim,
        "batch_size": round(packs_per_step * ratio) if packs_per_step and ratio else None,
        "content": compared | {"altered_or_foreign": comparison.foreign.count}
        if evidence.has_source and ratio
        else None,
    }


def _throughput(
    inspection: Inspection, params: float, seconds: float, rows: int, devices: int
) -> dict[str, Any]:
    """A padded step is taken to have as many rows, and to take as long."""
    if not (width := inspection.limits[0].value):
        raise MlpackError(
            "throughput needs the length of a row", "Give --max-length.", inspection.path
        )

    def rates(tokens_a_row: float) -> dict[str, float]:
        per_device = rows * tokens_a_row / seconds / devices
        return {
            "tokens_per_second": per_device * devices,
            "tokens_per_second_per_device": per_device,
            "teraflops_per_device": _OPERATIONS_A_PARAMETER * params * per_device / 1e12,
        }

    return {
        name: {"all_slots": rates(width), "real_tokens": rates(inspection.tokens / max(count, 1))}
        for name, count in (("packed", inspection.packs), ("padded", inspection.sequences))
    }
