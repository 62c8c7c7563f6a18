"""For `drop_untrained`: find the sequences that will have no target, before they are planned."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.formats.part import Part
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.parts import runs_on
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.pack.limits import policy_for, row_length
from mlpack.jobs.pack.statistics import Statistics
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.columns.targets import target_columns
from mlpack.sequences.too_long import TooLongPolicy
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source, read_unpacked


def find_untrained(
    job: Job,
    source: Source,
    options: PackOptions,
    statistics: Statistics,
    *,
    tasks: list[list[Part]],
    key: str,
) -> Array:
    """A flag for each sequence. This needs the row length and the layout, and so a second pass."""
    if not (statistics.layout.masked_lm or target_columns(statistics.layout)):
        cause = "`drop_untrained` needs labels or a loss mask beside the tokens, and there are none"
        raise MlpackError(cause, "Leave it out.", source.name)
    policy = policy_for(options, row_length(statistics.lengths, options, statistics.padded_width))
    stage = Stage(
        name="sift",
        run=_Sifter(options, statistics.layout, policy).run,
        items=tasks,
        weights=[sum(part.size for part in parts) for parts in tasks],
        key=key,
        source_versions=list(map(source.version, tasks)),
        runs_on=runs_on(source),
    )
    job.run(stage)
    return np.concatenate([np.array(job.work.array(f"sift-{task}")) for task in range(len(tasks))])


@dataclass(frozen=True)
class _Sifter:
    options: PackOptions
    layout: Layout
    policy: TooLongPolicy

    def run(self, parts: list[Part], task: Task) -> None:
        flags = [np.zeros(0, bool)]
        for part in parts:
            for _, rows in read_unpacked(part, self.options.tokens, self.options.pad_token):
                flags.append(self.policy.untrained(rows.unpad(self.layout), self.layout))
            task.tick(part.size)
        task.save_arrays({f"sift-{task.number}": np.concatenate(flags)})
