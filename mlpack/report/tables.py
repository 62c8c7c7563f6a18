"""The tables that all reports for people share: a submission's result sets, an audit's figures."""

from __future__ import annotations

from typing import Any

from mlpack.common.results import Report, ResultSetVerdict
from mlpack.common.wording import counted
from mlpack.report.findings import set_labels

Row = tuple[str, ...]

_OFFICIAL_VERDICTS = {True: "ok", False: "no", None: "-"}
_JOULES_PER_KILOJOULE = 1000


def result_header(report: Report) -> Row:
    energy = ["energy, kJ"] if _has_energy(report) else []
    return (
        "verdict",
        "benchmark",
        "division",
        "logs ok",
        "seeds",
        "RCP",
        "minutes",
        *energy,
        "result set",
    )


def result_rows(report: Report) -> list[Row]:
    """A row under `result_header` for each result set."""
    with_energy = _has_energy(report)
    labelled = zip(report.results, set_labels(report), strict=True)
    return [_result_row(result, label, with_energy=with_energy) for result, label in labelled]


def _result_row(result: ResultSetVerdict, label: str, *, with_energy: bool) -> Row:
    joules = result.energy_joules
    energy = "-" if joules is None else f"{joules / _JOULES_PER_KILOJOULE:,.1f}"
    return (
        label,
        result.benchmark or "?",
        result.division or "?",
        f"{result.compliant_logs or 0}/{result.runs}",
        _OFFICIAL_VERDICTS[result.seeds_ok],
        _OFFICIAL_VERDICTS[result.rcp_ok],
        "-" if result.minutes is None else f"{result.minutes:.3f}",
        *([energy] if with_energy else []),
        result.path,
    )


def _has_energy(report: Report) -> bool:
    return any(result.energy_joules is not None for result in report.results)


def figure_rows(figures: dict[str, Any]) -> list[Row]:
    """An audit's figures, each as a label and a text. Other reports have none."""
    if not figures.get("ratio"):
        return []
    rows: list[Row] = [
        ("Data", _data(figures)),
        ("Ratio", _ratio(figures)),
        ("Batch size", _batch_size(figures)),
    ]
    if figures["max_length"]:
        rows.append(("Limits", _limits(figures)))
        rows.append(("Efficiency", f"{figures['efficiency']:.2%}"))
    if figures["lower_bound_packs"]:
        rows.append(("Best possible", _best_possible(figures)))
    if figures["content"]:
        counts = [f"{count:,} {_words(kind)}" for kind, count in figures["content"].items()]
        rows.append(("Content", ", ".join(counts)))
    for name, rates in figures.get("throughput", {}).items():
        texts = [_rate(kind, rate) for kind, rate in rates.items()]
        rows.append((name.capitalize(), "; ".join(texts)))
    return rows


def _data(figures: dict[str, Any]) -> str:
    sequences = counted(figures["sequences"], "sequence")
    tokens = counted(figures["tokens"], "token")
    packs = counted(figures["packs"], "pack")
    return f"{sequences}, {tokens}, {packs} ({figures['format']})"


def _ratio(figures: dict[str, Any]) -> str:
    measured = f"{figures['ratio']:.3f}"
    return f"{measured}, claimed {figures['claim']:g}" if figures["claim"] else measured


def _batch_size(figures: dict[str, Any]) -> str:
    if figures["batch_size"]:
        return f"report {figures['batch_size']:,}"
    return f"report {figures['ratio']:.3f} times the packs in a step"


def _limits(figures: dict[str, Any]) -> str:
    length = f"{counted(figures['max_length'], 'token')} ({figures['max_length_origin']})"
    if not figures["max_per_pack"]:
        return f"{length}, any number per pack"
    return f"{length}, {figures['max_per_pack']} per pack ({figures['max_per_pack_origin']})"


def _best_possible(figures: dict[str, Any]) -> str:
    bound = figures["lower_bound_packs"]
    gain = figures["packs"] - bound
    least = f"{counted(bound, 'pack')} at the least"
    if gain < 0:
        return f"{least} (more than there are, so the packs break the limits)"
    return f"{least} ({gain:,} fewer)"


def _rate(kind: str, rate: dict[str, float]) -> str:
    return (
        f"{_words(kind)} {rate['tokens_per_second']:,.0f} tokens/s, "
        f"{rate['teraflops_per_device']:,.1f} teraFLOP/s per device"
    )


def _words(key: str) -> str:
    return key.replace("_", " ")
