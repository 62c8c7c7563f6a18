from __future__ import annotations

from typing import Annotated

import mlpack
from mlpack.cli import console
from mlpack.cli.console import option


def audit(
    packed: console.Packed,
    source: Annotated[
        str | None, option(metavar="DATA", help="The unpacked data, to compare by content.")
    ] = None,
    claim: Annotated[
        float | None, option(metavar="RATIO", help="The claimed sequences a pack.")
    ] = None,
    max_length: Annotated[
        int | None, option(help="Default: the manifest's, the stored width, or the format's usual.")
    ] = None,
    max_per_pack: Annotated[
        int | None, option(help="0 is no limit. Default: as for --max-length.")
    ] = None,
    too_long: Annotated[
        str | None,
        option(metavar="truncate|drop", help="What their packer did with long sequences."),
    ] = None,
    split: console.Split = None,
    column: console.Column = None,
    params: Annotated[float | None, option(help="The model's parameters, for throughput.")] = None,
    step_seconds: Annotated[float | None, option(help="The time of one step.")] = None,
    packs_per_step: Annotated[int | None, option(help="Over all devices.")] = None,
    devices: Annotated[int | None, option(help="The number of accelerators.")] = None,
    rules: console.Rules = None,
    require: console.Require = None,
    waivers: console.Waivers = None,
    strict: console.Strict = False,
    html: console.ReportFile = None,
    junit: console.ReportFile = None,
    sarif: console.ReportFile = None,
    markdown: console.ReportFile = None,
    as_json: console.Json = False,
) -> None:
    """Recount someone's packed data and claim. Exits 1 if a rule fails."""
    files = {"html": html, "junit": junit, "sarif": sarif, "markdown": markdown}
    console.require_harmless(files, [packed, source, rules, waivers])
    report = mlpack.audit(
        packed,
        source=source,
        claim=claim,
        max_length=max_length,
        max_per_pack=max_per_pack,
        too_long=too_long,
        split=split,
        column=column,
        params=params,
        step_seconds=step_seconds,
        packs_per_step=packs_per_step,
        devices=devices,
        rules=rules,
        require=require or (),
        waivers=waivers,
        strict=strict,
    )
    console.finish(report, files, as_json)
