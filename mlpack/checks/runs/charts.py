"""The numbers behind the report's charts of traces, few enough to draw whatever the data's size."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from mlpack.checks.randomness.agreement import Pair, shared_times
from mlpack.checks.randomness.pass_lengths import StepTokens
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.run import TracedRun
from mlpack.common.results import Chart

_MAX_LINE_POINTS = 200
_MAX_DOTS = 2000
_MAX_RUNS_DRAWN = 3
_BAND_STANDARD_ERRORS = 3


def charts_of_experiment(experiment: Experiment) -> list[Chart]:
    charts = [
        _length_by_step(run, epoch.step_tokens)
        for run in experiment.runs[:_MAX_RUNS_DRAWN]
        for epoch in run.lengths
        if epoch.step_tokens is not None
    ]
    if experiment.pairs:
        closest = max(
            experiment.pairs,
            key=lambda pair: pair.overlap * (pair.agreement.wave if pair.agreement else 1),
        )
        charts.append(_place_against_place(closest))
    if experiment.runs:
        charts.append(_samples_per_step(experiment.runs[0], experiment.batch_size))
    return [chart for chart in charts if chart.y]


def _length_by_step(run: TracedRun, tokens: StepTokens) -> Chart:
    step_count = len(tokens.totals)
    starts = np.arange(0, step_count, 1 + step_count // _MAX_LINE_POINTS)
    rows = np.add.reduceat(np.diff(run.passes[0].steps), starts)
    means = np.add.reduceat(tokens.totals, starts) / rows
    overall_mean = tokens.totals.sum() / rows.sum()
    reach = _BAND_STANDARD_ERRORS * tokens.deviation / np.sqrt(rows)
    return Chart(
        kind="line",
        title="Length by step",
        caption=(
            f"{Path(run.path).name}, first epoch. "
            f"The band is what chance allows: {_BAND_STANDARD_ERRORS} standard errors."
        ),
        x_label="step",
        y_label="mean tokens",
        x=starts.tolist(),
        y=means.tolist(),
        band=((overall_mean - reach).clip(0).tolist(), (overall_mean + reach).tolist()),
    )


def _place_against_place(pair: Pair) -> Chart:
    in_first, in_second = shared_times(pair.first, pair.second)
    return Chart(
        kind="scatter",
        title="Place in one run against another",
        caption=(
            f"The pair that agrees most; they share {pair.overlap:.1%} of their samples. "
            "Independent runs fill the square."
        ),
        x_label=pair.first.name,
        y_label=pair.second.name,
        x=(in_first[:_MAX_DOTS] * pair.first.rows).round().tolist(),
        y=(in_second[:_MAX_DOTS] * pair.second.rows).round().tolist(),
    )


def _samples_per_step(run: TracedRun, batch_size: float | None) -> Chart:
    step_count = len(run.full_steps)
    steps = np.arange(0, step_count, 1 + step_count // _MAX_LINE_POINTS)
    caption = f"{Path(run.path).name}, full steps only."
    if batch_size:
        caption += " The dashed line is the declared batch size."
    return Chart(
        kind="line",
        title="Samples per step",
        caption=caption,
        x_label="step",
        y_label="samples",
        x=steps.tolist(),
        y=run.full_steps[steps].tolist(),
        level=batch_size,
    )
