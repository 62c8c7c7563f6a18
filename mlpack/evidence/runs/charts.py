"""The numbers behind the report's pictures, of a fixed size whatever the data's."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from mlpack.evidence.runs.experiment import Experiment, Run
from mlpack.evidence.runs.pairs import shared_samples, spread_places
from mlpack.results import Chart

_POINTS, _DOTS, _RUNS_DRAWN = 200, 2000, 3
_BAND_ERRORS = 3


def charts_of_experiment(experiment: Experiment) -> list[Chart]:
    charts = [chart for run in experiment.runs[:_RUNS_DRAWN] for chart in _length_by_step(run)]
    for pair in sorted(experiment.pairs, key=lambda pair: -max(pair.agreement[:2]))[:1]:
        ours, theirs, _ = shared_samples(pair.first, pair.second)
        x, y = (
            spread_places(one, found[:_DOTS], salt) * one.rows
            for salt, (one, found) in enumerate(((pair.first, ours), (pair.second, theirs)))
        )
        caption = (
            f"The pair that agrees most; they share {pair.overlap:.1%} of their samples. "
            "Independent runs fill the square."
        )
        charts.append(
            Chart(
                "scatter",
                "Place in one run against another",
                caption,
                pair.first.name,
                pair.second.name,
                x.round().tolist(),
                y.round().tolist(),
            )
        )
    for run in experiment.runs[:1]:
        steps = np.arange(0, len(run.full_steps), 1 + len(run.full_steps) // _POINTS)
        caption = (
            f"{Path(run.path).name}, full steps only."
            + " The dashed line is the declared batch size." * bool(experiment.batch_size)
        )
        charts.append(
            Chart(
                "line",
                "Samples per step",
                caption,
                "step",
                "samples",
                steps.tolist(),
                run.full_steps[steps].tolist(),
                level=experiment.batch_size,
            )
        )
    return [chart for chart in charts if chart.y]


def _length_by_step(run: Run) -> list[Chart]:
    if run.step_tokens is None:
        return []
    starts = np.arange(0, len(run.step_tokens), 1 + len(run.step_tokens) // _POINTS)
    rows = np.add.reduceat(np.diff(run.passes[0].steps), starts)
    means, mean = (
        np.add.reduceat(run.step_tokens, starts) / rows,
        run.step_tokens.sum() / rows.sum(),
    )
    reach = _BAND_ERRORS * run.length_spread / np.sqrt(rows)
    caption = f"{Path(run.path).name}, first epoch. The band is what chance allows: {_BAND_ERRORS} standard errors."
    band = (mean - reach).clip(0).tolist(), (mean + reach).tolist()
    return [
        Chart(
            "line",
            "Length by step",
            caption,
            "step",
            "mean tokens",
            starts.tolist(),
            means.tolist(),
            band,
        )
    ]
