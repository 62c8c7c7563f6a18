"""Progress bars and the note on compiling, on stderr and only on a terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The other stages count sequences.
_UNITS = {
    "scan": "bytes",
    "plan": None,
    "write": "packs",
    "read": "bytes",
    "tokenize": "bytes",
    "pair": "tokens",
    "mask": "tokens",
    "store": "tokens",
    "upload": "bytes",
}


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yields the `progress` function that a job takes. Each stage gets its own bar."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    class RateColumn(progress.ProgressColumn):
        def render(self, task: progress.Task) -> str:
            unit = _UNITS.get(task.description, "sequences")
            return f"{task.speed:,.0f} {unit}/s" if task.speed and unit else ""

    bars = progress.Progress(
        "{task.description:8}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        RateColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )
    bar_of_stage: dict[str, progress.TaskID] = {}

    def update(stage: str, done: int, total: int) -> None:
        if stage not in bar_of_stage:
            bar_of_stage[stage] = bars.add_task(stage)
        bars.update(bar_of_stage[stage], completed=done, total=total)

    with bars:
        yield update


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # While bars are shown, `sys.stderr` is replaced by a stream that prints above them.
        print(record.getMessage(), file=sys.stderr)


def note_when_compiling() -> None:
    if sys.stderr.isatty():
        logger = logging.getLogger(
            "mlpack.common.compiled"
        )  # importing that module would load numba
        logger.setLevel(logging.INFO)
        logger.addHandler(_StderrHandler())
