from __future__ import annotations

from typing import Annotated

import typer

import mlpack
from mlpack.cli import console
from mlpack.cli.console import option


def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Traces (one a run), logs, or folders of results."),
    ] = None,
    packed: Annotated[
        str | None, option(metavar="DIR", help="The packed data that the runs read.")
    ] = None,
    samples: Annotated[int | None, option(help="The size of the data set.")] = None,
    batch_size: Annotated[
        float | None, option(help="The declared global batch size, in samples.")
    ] = None,
    eval_traces: Annotated[
        list[str] | None,
        option("--eval-trace", metavar="TRACE", help="An evaluation trace. May be repeated."),
    ] = None,
    eval_samples: Annotated[int | None, option(help="The size of the evaluation set.")] = None,
    ruleset: Annotated[
        str | None, option(metavar="5.0.0", help="The round. Default: a vX.Y folder in the path.")
    ] = None,
    rules: console.Rules = None,
    benchmark: Annotated[
        str | None, option(metavar="NAME", help="For traces without logs, such as bert.")
    ] = None,
    division: Annotated[
        str | None, option(metavar="closed|open", help="For traces without logs. Default: closed.")
    ] = None,
    bert_train_samples: Annotated[
        bool,
        option("--bert-train-samples", help="Judge BERT's RCP by train_samples, for old logs."),
    ] = False,
    require: console.Require = None,
    waivers: console.Waivers = None,
    strict: console.Strict = False,
    html: console.ReportFile = None,
    junit: console.ReportFile = None,
    sarif: console.ReportFile = None,
    markdown: console.ReportFile = None,
    as_json: console.Json = False,
) -> None:
    """Check traces and MLPerf submissions. Exits 1 if a rule fails."""
    files = {"html": html, "junit": junit, "sarif": sarif, "markdown": markdown}
    console.require_harmless(files, [*(paths or ()), *(eval_traces or ()), packed, rules, waivers])
    report = mlpack.check(
        paths or (),
        packed=packed,
        samples=samples,
        batch_size=batch_size,
        eval_traces=eval_traces or (),
        eval_samples=eval_samples,
        ruleset=ruleset,
        rules=rules,
        benchmark=benchmark,
        division=division,
        bert_train_samples=bert_train_samples,
        require=require or (),
        waivers=waivers,
        strict=strict,
    )
    console.finish(report, files, as_json)
