from __future__ import annotations

from typing import Annotated

import typer

import mlpack
from mlpack.cli import console, options
from mlpack.cli.options import chosen, option
from mlpack.common.choices import Division, WeightsOf


def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH...", help="Traces (one per run), logs, or folders of results."
        ),
    ] = None,
    packed: Annotated[
        list[str] | None,
        option(metavar="DIR", help="The packed data that the runs read. Repeat it for a blend."),
    ] = None,
    weights: options.Weights = None,
    weights_of: options.WeightsOfWhat = WeightsOf.PACKS,
    source: Annotated[
        str | None,
        option(metavar="DATA", help="The data before packing, for its size, lengths and files."),
    ] = None,
    split: options.Split = None,
    column: options.Column = None,
    samples: Annotated[int | None, option(help="The size of the data set.")] = None,
    epochs: Annotated[int | None, option(help="The epochs that each run finished.")] = None,
    covariates: Annotated[
        list[str] | None,
        option(
            "--covariate",
            metavar="NAME",
            help="A numeric column of the traces to judge like length. May be repeated.",
        ),
    ] = None,
    batch_size: Annotated[
        float | None,
        option(help="The declared global batch size, in samples."),
    ] = None,
    eval_traces: Annotated[
        list[str] | None,
        option("--eval-trace", metavar="TRACE", help="An evaluation trace. May be repeated."),
    ] = None,
    eval_samples: Annotated[int | None, option(help="The size of the evaluation set.")] = None,
    ruleset: Annotated[
        str | None,
        option(metavar="5.0.0", help="The round. Default: a vX.Y folder in the path."),
    ] = None,
    rules: options.Rules = None,
    benchmark: Annotated[
        str | None,
        option(metavar="NAME", help="For traces without logs, such as bert."),
    ] = None,
    division: Annotated[
        Division | None,
        option(help="For traces without logs. Default: closed."),
    ] = None,
    bert_train_samples: Annotated[
        bool,
        option(
            "--bert-train-samples",
            "--rcp-bert-train-samples",
            help="Judge BERT's RCP by train_samples, for old logs.",
        ),
    ] = False,
    traces: Annotated[
        str | None,
        option(metavar="DIR", help="A submission's traces, in DIR/SYSTEM/BENCHMARK/."),
    ] = None,
    earlier_rounds: Annotated[
        list[str] | None,
        option(
            "--earlier-round",
            metavar="DIR",
            help="Results to search for reused logs, without judging them. May be repeated.",
        ),
    ] = None,
    official: Annotated[
        bool,
        option("--official", help="Fail only on what the official checkers reject."),
    ] = False,
    rcp_bypass: Annotated[
        bool,
        option("--rcp-bypass", help="Let a failed RCP check through, with a warning."),
    ] = False,
    seed_checker_bypass: Annotated[
        bool,
        option("--seed-checker-bypass", help="Let a failed seed check through, with a warning."),
    ] = False,
    custom_rcps: Annotated[
        str | None,
        option(metavar="FILE", help="Reference convergence points to use for their benchmark."),
    ] = None,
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
    """Check traces and MLPerf submissions. Exits 1 if a rule fails."""
    paths = paths or []
    packed = packed or []
    eval_traces = eval_traces or []
    earlier_rounds = earlier_rounds or []
    folders = [*packed, *earlier_rounds]
    files = console.ReportFiles(
        inputs=[*paths, *eval_traces, *folders, source, rules, waivers, traces, custom_rcps],
        html=html,
        junit=junit,
        sarif=sarif,
        markdown=markdown,
    )
    report = mlpack.check(
        paths,
        packed=packed,
        weights=options.numbers(weights),
        weights_of=weights_of.value,
        source=source,
        split=split,
        column=column,
        samples=samples,
        epochs=epochs,
        covariates=covariates or (),
        batch_size=batch_size,
        eval_traces=eval_traces,
        eval_samples=eval_samples,
        ruleset=ruleset,
        rules=rules,
        benchmark=benchmark,
        division=chosen(division),
        bert_train_samples=bert_train_samples,
        require=require or (),
        waivers=waivers,
        strict=strict,
        fail_on_warnings=fail_on_warnings,
        traces=traces,
        earlier_rounds=earlier_rounds,
        official=official,
        rcp_bypass=rcp_bypass,
        seed_checker_bypass=seed_checker_bypass,
        custom_rcps=custom_rcps,
        files_as_is=files_as_is,
    )
    files.write(report)
    console.exit_with_verdict(report, as_json=as_json)
