"""`audit`: someone else's packed data, and the ratio that they claim."""

from __future__ import annotations

import math
from collections.abc import Iterable

from mlpack.checks.engine.judge import Policy, Subject, apply_rules
from mlpack.checks.engine.outcome import few
from mlpack.checks.engine.rule_files import MLPERF, Scope, load_rules
from mlpack.checks.packs.audit_evidence import measure_audit
from mlpack.checks.packs.charts import charts_of_packed
from mlpack.checks.packs.figures import Machine, audit_figures
from mlpack.checks.packs.opened import OpenedPacks, open_packs
from mlpack.common.choices import TooLong
from mlpack.common.errors import MlpackError, require_choice
from mlpack.common.results import Report
from mlpack.packing.planner import require_settings
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.kinds import Tokens
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source
from mlpack.storage import PathLike, absolute_name, explaining_os_errors, snapshot

_STRAYS_SHOWN = 10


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
    whole_documents: bool = False,
    params: float | None = None,
    step_seconds: float | None = None,
    packs_per_step: int | None = None,
    devices: int | None = None,
    rules: PathLike | None = None,
    waivers: PathLike | None = None,
    strict: bool = False,
    fail_on_warnings: bool = False,
    require: Iterable[str] = (),
    files_as_is: bool = False,
) -> Report:
    """Recount `packed` from its tokens and judge it, as `mlpack audit` does.

    `Report.figures` has the counts.
    """
    require_settings(max_length=max_length, max_per_pack=max_per_pack)
    if too_long is not None:
        require_choice("`too_long`", too_long, TooLong)
    _require_positive(
        claim=claim,
        params=params,
        step_seconds=step_seconds,
        packs_per_step=packs_per_step,
        devices=devices,
    )
    machine = _machine(
        params=params, step_seconds=step_seconds, packs_per_step=packs_per_step, devices=devices
    )
    with snapshot(), explaining_os_errors(packed):
        policy = Policy(
            waivers=waivers, strict=strict, require=require, fail_on_warnings=fail_on_warnings
        )
        rule_set = load_rules(rules or MLPERF)
        opened = open_packs(
            packed,
            max_length=max_length,
            max_per_pack=max_per_pack,
            column=column,
            as_is=files_as_is,
            or_unpacked=source is not None,
        )
        original = None
        if source is not None:
            stated = opened.manifest.options if opened.manifest else PackOptions()
            original = find_source(
                source,
                Tokens(column or stated.tokens),
                split=split,
                as_is=files_as_is or stated.files_as_is,
                whole_documents=whole_documents or stated.whole_documents,
            )
        evidence = measure_audit(opened, source=original, too_long=too_long, claim=claim)

    subject = Subject(str(packed))
    judgements = [
        apply_rules(rule_set, Scope(), each, subject) for each in (evidence.inspection, evidence)
    ]
    findings, notes = policy.decide(judgements, subject.path)
    notes += rule_set.notes
    sources = [] if opened.data is None else [opened.data.source]
    if original is not None:
        sources.append(original)
    notes += _notes_on_strays(sources)
    notes += _notes_on_inherited_faults(opened)
    notes += [note for found in sources for note in found.notes]
    files_read = [path for found in sources for path in found.paths]
    inputs = [packed, source, waivers, *rule_set.files, *files_read]
    return Report(
        findings=findings,
        rule_files=[rule_set.name],
        figures=audit_figures(evidence, packs_per_step=packs_per_step, machine=machine),
        charts=charts_of_packed(evidence.inspection),
        unchecked=["content not compared: no --source"] if original is None else [],
        notes=notes,
        inputs=tuple(absolute_name(path) for path in inputs if path is not None),
    )


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise MlpackError(f"`{name}` is {value}", "Give a number above 0.")


def _machine(
    *,
    params: float | None,
    step_seconds: float | None,
    packs_per_step: int | None,
    devices: int | None,
) -> Machine | None:
    """`packs_per_step` may come alone, since it also gives the batch size."""
    if params and step_seconds and packs_per_step and devices:
        return Machine(
            params=params, step_seconds=step_seconds, packs_per_step=packs_per_step, devices=devices
        )
    if not (params or step_seconds or devices):
        return None
    given = {
        "`params`": params,
        "`step_seconds`": step_seconds,
        "`packs_per_step`": packs_per_step,
        "`devices`": devices,
    }
    missing = ", ".join(name for name, value in given.items() if value is None)
    raise MlpackError(f"throughput needs {missing} too", "Give all four, or none.")


def _notes_on_inherited_faults(opened: OpenedPacks) -> list[str]:
    if opened.data is None or opened.manifest is None or not opened.manifest.inherited_faults:
        return []
    signs = " and ".join(sorted(fault.name.lower() for fault in opened.data.inherited_faults))
    return [f"{signs} not checked: by the manifest, the source's own were irregular"]


def _notes_on_strays(sources: list[Source]) -> list[str]:
    """Names that start with an underscore are our own sidecars."""
    strays = [name for source in sources for name in source.passed_over if not name.startswith("_")]
    if not strays:
        return []
    return [f"passed over: {few(strays[:_STRAYS_SHOWN], len(strays))}"]
