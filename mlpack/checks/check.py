"""`check`: traces, packed data and submissions, against the rules that apply to them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from mlpack.checks.checker import Checker
from mlpack.checks.engine.judge import Policy
from mlpack.checks.engine.scope import official_spelling, round_number
from mlpack.checks.inputs.packed import PackedInputs
from mlpack.checks.inputs.paths import Inputs, expand, sort_inputs
from mlpack.checks.inputs.set_traces import find_outside_traces
from mlpack.checks.inputs.source import SourceInput
from mlpack.checks.options import CheckOptions
from mlpack.checks.submission.official.custom_points import CustomPoints, read_custom_points
from mlpack.checks.submission.tree import Location, find_result_sets, round_in, ruleset_for
from mlpack.common.errors import MlpackError
from mlpack.common.results import Report, ResultSetVerdict, with_verdicts
from mlpack.sources.packed.blend import as_paths
from mlpack.storage import (
    PathLike,
    absolute_name,
    explaining_os_errors,
    is_on_disk,
    locate,
    matches_of,
    snapshot,
)


def check(
    paths: PathLike | Iterable[PathLike] = (),
    *,
    packed: PathLike | Iterable[PathLike] | None = None,
    weights: Iterable[float] | None = None,
    weights_of: str = "packs",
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
    fail_on_warnings: bool = False,
    traces: PathLike | None = None,
    earlier_rounds: PathLike | Iterable[PathLike] = (),
    official: bool = False,
    rcp_bypass: bool = False,
    seed_checker_bypass: bool = False,
    custom_rcps: PathLike | None = None,
    files_as_is: bool = False,
) -> Report:
    """Check traces, logs and submissions, as `mlpack check` does.

    Each trace is one run of the same experiment. `source` is the data before packing, with its
    `split` and `column` as for `pack`. `epochs` is how many each run finished, and `covariates`
    are numeric columns of the traces that are judged as lengths are. Several sets in `packed` are a
    blend, and `weights` are their declared shares of what `weights_of` names: packs or tokens.

    For submissions, `traces` is a folder with each set's runs in `<system>/<benchmark>/`.
    `earlier_rounds` are searched for logs that are handed in again, and are not judged. With
    `official`, only what the official checkers reject fails the verdict. The two bypasses and
    `custom_rcps` are the official flags, and each use is a warning.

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
        official=official,
        rcp_bypass=rcp_bypass,
        seed_checker_bypass=seed_checker_bypass,
    )
    patterns = as_paths(paths)
    eval_traces = as_paths(eval_traces)
    packed = [] if packed is None else as_paths(packed)
    where = str(next(iter([*patterns, *packed]), "."))
    with snapshot(), explaining_os_errors(where):
        policy = Policy(
            waivers,
            strict=strict,
            require=require,
            fail_on_warnings=fail_on_warnings,
            official=official,
        )
        given = expand(patterns)
        inputs = sort_inputs(given)
        evaluations = expand(eval_traces)
        earlier = expand(as_paths(earlier_rounds))
        if not (given or packed or evaluations):
            raise MlpackError("there is nothing to check", "Give traces, logs or `packed`.")
        if not inputs.sets:
            _refuse_without_result_sets(
                where,
                traces=traces,
                earlier_rounds=earlier,
                official=official,
                rcp_bypass=rcp_bypass,
                seed_checker_bypass=seed_checker_bypass,
                custom_rcps=custom_rcps,
            )
        # Whatever can be wrong with the arguments is found before the slow work starts.
        rounds = {
            location: ruleset_for(location.folder, ruleset, hpc=location.scaling is not None)
            for location in inputs.sets
        }
        earlier_sets = _sets_of_earlier_rounds(earlier, rounds)
        outside = {} if traces is None else find_outside_traces(locate(traces), inputs.sets)
        custom_points = None if custom_rcps is None else read_custom_points(locate(custom_rcps))
        scope = options.scope(ruleset_for(Path(where), ruleset) if ruleset else None)

        original = None
        if source is not None:
            original = SourceInput(source, split, column, samples, as_is=files_as_is)
        checker = Checker(
            options,
            packed=PackedInputs(
                packed,
                samples=samples,
                weights=weights,
                weights_of=weights_of,
                expects_traces=bool(inputs.traces or outside),
                as_is=files_as_is,
            ),
            source=original,
            custom_points=custom_points,
        )
        checker.check_packed(scope)
        for location, its_round in earlier_sets.items():
            checker.remember_result_set(location, its_round)
        for location, this_round in rounds.items():
            checker.check_result_set(
                location, this_round, inputs.traces + outside.get(location, [])
            )
        for path in inputs.systems:
            checker.check_system(path, ruleset_for(path, ruleset))
        _check_packages(checker, inputs, rounds)
        if custom_points is not None:
            _require_used(custom_points, checker.results)
        if not inputs.sets and (inputs.traces or packed):
            checker.check_traces(inputs.traces, scope, batch_size, where)
        for path in evaluations:
            checker.check_evaluation(path, scope)

    findings, notes = policy.decide(checker.judgements, where)
    read = [*given, *earlier, *evaluations, *checker.files_read]
    for argument in (*packed, source, rules, waivers, traces, custom_rcps):
        if argument is not None and is_on_disk(argument):  # no report goes to a store
            read += matches_of(argument)
    return Report(
        findings=findings,
        rule_files=checker.rule_files,
        logs=checker.logs,
        results=with_verdicts(checker.results, findings),
        charts=checker.charts,
        result_charts=checker.result_charts,
        unchecked=checker.unchecked,
        notes=[*checker.notes, *notes],
        inputs=tuple(dict.fromkeys(map(absolute_name, read))),
    )


def _refuse_without_result_sets(where: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            cause = f"`{name}` is for submissions, but no result_*.txt was given"
            raise MlpackError(cause, "Leave it out, or give a folder of results.", where)


def _sets_of_earlier_rounds(
    folders: list[Path], judged: dict[Location, str]
) -> dict[Location, str]:
    """A folder may hold later rounds too, and the sets that are judged."""
    latest = max(map(round_number, judged.values()), default=[])
    places = {os.path.realpath(each.folder) for each in judged}
    rounds = {}
    for folder in folders:
        found = find_result_sets(folder).sets if is_on_disk(folder) and folder.is_dir() else []
        sets = [
            each
            for each in found
            if each.logs and each.system_folder and os.path.realpath(each.folder) not in places
            if (named := round_in(each.folder)) and round_number(named) < latest
        ]
        if not sets:
            cause = "it holds no result sets of an earlier round"
            remedy = "Give a folder like v5.0, with <organisation>/results/<system>/<benchmark>."
            raise MlpackError(cause, remedy, folder)
        for each in sets:
            rounds[each] = ruleset_for(each.folder, None, hpc=each.scaling is not None)
    return rounds


def _check_packages(checker: Checker, inputs: Inputs, rounds: dict[Location, str]) -> None:
    """Each organisation's folder that was given whole, and the folder of each other set."""
    whole = {os.path.abspath(folder) for folder in inputs.organisations}
    checked = set()
    for location, this_round in rounds.items():
        folder = location.organisation
        is_organisation = folder is not None and os.path.abspath(folder) in whole
        if folder is None or not is_organisation:
            folder = location.folder
        if location.whole and os.path.abspath(folder) not in checked:
            checked.add(os.path.abspath(folder))
            checker.check_package(folder, this_round, is_organisation=is_organisation)


def _require_used(points: CustomPoints, results: list[ResultSetVerdict]) -> None:
    if not any(result.benchmark in points.references for result in results):
        cause = f"its points are for {', '.join(points.references)}, but no result set is"
        raise MlpackError(cause, "Correct Benchmark, or leave out `custom_rcps`.", points.path)
