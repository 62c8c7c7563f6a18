"""`check`: traces, packed data and submissions, against the rules that apply to them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from mlpack.checks.checker import Checker
from mlpack.checks.inputs import expand, matching_paths, sort_inputs
from mlpack.checks.judge import Policy
from mlpack.checks.options import CheckOptions
from mlpack.checks.packed_input import PackedInput
from mlpack.checks.rule_files import official_spelling
from mlpack.checks.source_input import SourceInput
from mlpack.errors import MlpackError
from mlpack.files import PathLike, explaining_os_errors
from mlpack.results import Report
from mlpack.submission.tree import ruleset_for


def check(
    paths: PathLike | Iterable[PathLike] = (),
    *,
    packed: PathLike | None = None,
    source: PathLike | None = None,
    split: str | None = None,
    column: str | None = None,
    samples: int | None = None,
    epochs: int | None = None,
    covariates: Iterable[str] = (),
    batch_size: float | None = None,
    eval_traces: Iterable[PathLike] = (),
    eval_samples: int | None = None,
    ruleset: str | None = None,
    rules: PathLike | None = None,
    benchmark: str | None = None,
    division: str | None = None,
    bert_train_samples: bool = False,
    require: Iterable[str] = (),
    waivers: PathLike | None = None,
    strict: bool = False,
) -> Report:
    """Check traces, logs and submissions, as `mlpack check` does.

    Each trace is one run of the same experiment. `source` is the data before packing, with its
    `split` and `column` as for `pack`. `epochs` is how many each run finished, and `covariates`
    are numeric columns of the traces that are judged as lengths are.

    A rule that fails is a finding in the report; `MlpackError` means that the job could not be
    done.
    """
    options = CheckOptions(
        samples=samples,
        batch_size=batch_size,
        eval_samples=eval_samples,
        rules=rules,
        benchmark=benchmark and official_spelling(benchmark),
        division=division,
        bert_train_samples=bert_train_samples,
        epochs=epochs,
        covariates=(covariates,) if isinstance(covariates, str) else tuple(covariates),
    )
    patterns = _as_list(paths)
    where = str(patterns[0] if patterns else packed or ".")
    with explaining_os_errors(where):
        policy = Policy(waivers, strict=strict, require=require)
        given = expand(patterns)
        inputs = sort_inputs(given)
        evaluations = expand(_as_list(eval_traces))
        if not (given or packed or evaluations):
            raise MlpackError("there is nothing to check", "Give traces, logs or `packed`.")
        # An unknown round is an error, so all are looked up before the slow work starts.
        rounds = [ruleset_for(location.folder, ruleset) for location in inputs.sets]
        scope = options.scope(ruleset_for(Path(where), ruleset) if ruleset else None)

        checker = Checker(
            options,
            packed=None if packed is None else PackedInput(packed, samples),
            source=None if source is None else SourceInput(source, split, column, samples),
        )
        checker.check_packed(scope)
        for location, this_round in zip(inputs.sets, rounds, strict=True):
            checker.check_result_set(location, this_round, inputs.traces)
        for path in inputs.systems:
            checker.check_system(path, ruleset_for(path, ruleset))
        if not inputs.sets and (inputs.traces or packed):
            checker.check_traces(inputs.traces, scope, batch_size, where)
        for path in evaluations:
            checker.check_evaluation(path, scope)

    findings, notes = policy.decide(checker.findings, where)
    read = [*given, *evaluations, *checker.files_read]
    for argument in (packed, source, rules, waivers):
        if argument is not None:
            read += matching_paths(argument)
    return Report(
        findings=findings,
        rule_files=checker.rule_files,
        logs=checker.logs,
        results=checker.results,
        charts=checker.charts,
        unchecked=checker.unchecked,
        notes=notes,
        inputs=tuple(dict.fromkeys(map(os.path.abspath, read))),
    )


def _as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
