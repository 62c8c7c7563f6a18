"""The figures of an audit, under the keys that `--json` prints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mlpack.checks.packs.audit_evidence import Audit
from mlpack.checks.packs.content import ContentComparison
from mlpack.common.errors import MlpackError
from mlpack.common.results import efficiency

_OPERATIONS_PER_PARAMETER = 6  # for each token, forward and backward


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What a step costs. A padded step is taken to have as many rows, and to take as long."""

    params: float
    step_seconds: float
    packs_per_step: int
    devices: int

    def rates(self, tokens_per_row: float) -> dict[str, float]:
        per_device = self.packs_per_step * tokens_per_row / self.step_seconds / self.devices
        return {
            "tokens_per_second": per_device * self.devices,
            "tokens_per_second_per_device": per_device,
            "teraflops_per_device": _OPERATIONS_PER_PARAMETER * self.params * per_device / 1e12,
        }


def audit_figures(
    audit: Audit, *, packs_per_step: int | None, machine: Machine | None
) -> dict[str, Any]:
    """A figure that cannot be known is None."""
    recount = audit.inspection.recount
    max_length, max_per_pack = audit.inspection.limits
    figures: dict[str, Any] = {
        "format": None if recount is None else recount.format,
        "sequences": None,
        "tokens": None,
        "packs": None,
        "ratio": audit.inspection.ratio,
        "efficiency": None,
        "lower_bound_packs": audit.lower_bound,
        "max_length": max_length.value,
        "max_length_origin": max_length.origin,
        "max_per_pack": max_per_pack.value,
        "max_per_pack_origin": max_per_pack.origin,
        "claim": audit.claim,
        "batch_size": None,
        "content": None if audit.comparison is None else _content_figures(audit.comparison),
    }
    if recount is None:
        return figures
    figures.update(sequences=recount.sequences, tokens=recount.tokens, packs=recount.packs)
    if max_length.value:
        tokens = recount.seen_tokens if recount.longest_pack > max_length.value else recount.tokens
        figures["efficiency"] = efficiency(tokens, recount.packs, max_length.value)
    if packs_per_step:
        figures["batch_size"] = round(packs_per_step * recount.ratio)
    if machine is not None:
        if not max_length.value:
            cause = "throughput needs the length of a row"
            raise MlpackError(cause, "Give `max_length`.", audit.inspection.path)
        all_slots = machine.rates(max_length.value)
        figures["throughput"] = {
            name: {"all_slots": all_slots, "real_tokens": machine.rates(recount.tokens / rows)}
            for name, rows in (("packed", recount.packs), ("padded", max(recount.sequences, 1)))
        }
    return figures


def _content_figures(comparison: ContentComparison) -> dict[str, int]:
    return {
        "intact": comparison.intact,
        "missing": comparison.missing.count,
        "repeated": comparison.repeated.count,
        "altered_or_foreign": comparison.foreign.count,
    }
