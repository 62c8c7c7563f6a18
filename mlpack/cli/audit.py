from __future__ import annotations

from typing import Annotated

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import chosen, option
from mlpack.common.choices import TooLong


def audit(
    packed: options.Packed,
    source: Annotated[
        str | None,
        option(metavar="DATA", help="The unpacked data, to compare by content."),
    ] = None,
    claim: Annotated[
        float | None,
        option(metavar="RATIO", help="The claimed sequences per pack."),
    ] = None,
    max_length: Annotated[
        int | None,
        option(help="Default: the manifest's, the stored width, or the format's usual."),
    ] = None,
    max_per_pack: Annotated[
        int | None,
        option(help="0 is no limit. Default: as for --max-length."),
    ] = None,
    too_long: Annotated[
        TooLong | None,
        option(help="What their packer did with long sequences."),
    ] = None,
    split: options.Split = None,
    column: options.Column = None,
    whole_documents: options.WholeDocuments = False,
    params: Annotated[float | None, option(help="The model's parameters, for throughput.")] = None,
    step_seconds: Annotated[float | None, option(help="The time of one step.")] = None,
    packs_per_step: Annotated[int | None, option(help="Over all devices.")] = None,
    devices: Annotated[int | None, option(help="The number of accelerators.")] = None,
    rules: options.Rules = None,
    require: options.Require = None,
    waivers: options.Waivers = None,
    strict: options.Strict = False,
    fail_on_warnings: options.FailOnWarnings = False,
    html: options.ReportFile = None,
    junit: options.ReportFile = None,
    sarif: options.ReportFile = None,
    markdown: options.ReportFile = None,
    files_as_is: options.FilesAsIs = False,
    as_json: options.Json = False,
) -> None:
    """Recount someone's packed data and claim. Exits 1 if a rule fails."""
    files = console.ReportFiles(
        inputs=[packed, source, rules, waivers],
        html=html,
        junit=junit,
        sarif=sarif,
        markdown=markdown,
    )
    report = mlpack.audit(
        packed,
        source=source,
        claim=claim,
        max_length=max_length,
        max_per_pack=max_per_pack,
        too_long=chosen(too_long),
        split=split,
        column=column,
        whole_documents=whole_documents,
        params=params,
        step_seconds=step_seconds,
        packs_per_step=packs_per_step,
        devices=devices,
        rules=rules,
        require=require or (),
        waivers=waivers,
        strict=strict,
        fail_on_warnings=fail_on_warnings,
        files_as_is=files_as_is,
    )
    files.write(report)
    console.exit_with_verdict(report, as_json=as_json)
