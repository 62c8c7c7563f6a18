"""Where each pass of a `PackSampler` starts in its trace, and whether a resume fits that."""

from __future__ import annotations

from mlpack.common.errors import MlpackError
from mlpack.order.recording.pass_recorder import LoaderPass, PassRecorder
from mlpack.order.recording.recorded_files import (
    RecordedFile,
    add_zero_columns,
    rank_path,
    rank_paths,
    recorded_seed,
)
from mlpack.order.recording.recorder import TraceRecorder
from mlpack.storage import PathLike, local_path
from mlpack.training.collators.pack_info import PackInfo
from mlpack.training.samplers.sampler import PackSampler


class SamplerTrace:
    def __init__(self, folder: PathLike, sampler: PackSampler) -> None:
        self._folder = local_path(folder, "the folder in which a run is recorded")
        self._sampler = sampler
        self._recorder: PassRecorder | None = None

    def begin_pass(self) -> LoaderPass:
        sampler = self._sampler
        if self._recorder is None:
            file = TraceRecorder(self._folder, sampler.rank, seed=sampler.seed)
            self._recorder = PassRecorder(file)
        recorder = self._recorder
        if sampler.step < recorder.next_step and recorder.was_a_look:
            recorder.take_back(recorder.next_step - 1)
        if sampler.step < recorder.next_step:
            remedy = (
                "Call set_epoch before each epoch. To go on after a break, "
                "keep the loop's iterator, or load the state_dict that was taken there."
            )
            raise MlpackError("these steps have been served already", remedy)
        return recorder.begin(LoaderPass(sampler.epoch, sampler.step, sampler.accumulation))

    def record(self, current: LoaderPass, info: PackInfo) -> None:
        assert self._recorder is not None
        columns = {"pack": info.pack_ids, "length": info.lengths, **info.trace_columns}
        self._recorder.record(current, info.sample_ids, columns)

    def sync(self) -> None:
        if self._recorder is not None:
            self._recorder.file.sync()

    def close(self) -> None:
        if self._recorder is not None:
            self._recorder.file.close()

    def resume(self) -> None:
        """Call this once the sampler has loaded a state."""
        sampler = self._sampler
        if self._recorder is not None and self._recorder.next_step == 1:
            is_given_up = recorded_seed(self._folder) != sampler.seed
            if is_given_up and self._recorder.was_a_look:
                self._recorder.take_back(0)
        self.close()
        self._require_same_order()
        self._add_columns_of_new_sets()
        file = TraceRecorder(
            self._folder,
            sampler.rank,
            resume_at=sampler.step,
            ranks=sampler.ranks,
            seed=sampler.seed,
        )
        self._recorder = PassRecorder(file, sampler.step)

    def _add_columns_of_new_sets(self) -> None:
        """A run that becomes a blend gains `source`, and one that gains split data `offset`."""
        sampler = self._sampler
        names = list(PackInfo.of(sampler.dataset.__getitems__([])).trace_columns)
        is_own_run = recorded_seed(self._folder) in (None, sampler.seed)
        for rank, path in rank_paths(self._folder).items() if is_own_run else ():
            if rank == sampler.rank or (sampler.rank == 0 and rank >= sampler.ranks):
                add_zero_columns(path, names)

    def _require_same_order(self) -> None:
        """A folder may name no seed, or the same seed for other data, so compare a step too."""
        sampler = self._sampler
        if recorded_seed(self._folder) not in (None, sampler.seed):
            return  # the recorder says so, and names both seeds
        path = rank_path(self._folder, sampler.rank)
        if not path.is_file():
            path = rank_path(self._folder, 0)
        recorded = RecordedFile(path)
        for step in recorded.steps:
            if (
                step.number >= sampler.step
            ):  # it is about to be cut, and the course may have changed
                return
            if items := sampler.items_in(step.number):
                served = PackInfo.of(sampler.dataset.__getitems__(items)).sample_ids
                if recorded.cell(step, "sample") not in served.astype(str):
                    cause = f"its step {step.number} is not the one that this sampler serves"
                    raise MlpackError(cause, "Give this run's own folder, or a new one.", path)
                return
