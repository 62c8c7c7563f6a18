"""Keep a trace in step with a `PackSampler`, through its passes and resumes."""

from __future__ import annotations

from mlpack.errors import MlpackError
from mlpack.storage import PathLike, local_path
from mlpack.traces.progress import Pass
from mlpack.traces.recorded_files import RecordedFile, rank_path, recorded_seed
from mlpack.traces.recorder import TraceRecorder
from mlpack.training.collators.pack_info import PackInfo
from mlpack.training.loading.sampler import PackSampler


class SamplerTrace:
    def __init__(self, folder: PathLike, sampler: PackSampler) -> None:
        self._folder = local_path(folder, "the folder in which a run is recorded")
        self._sampler = sampler
        self._recorder: TraceRecorder | None = None
        self._pass: Pass | None = None
        self._next_step = 0  # the first that the trace lacks

    def begin_pass(self) -> Pass:
        sampler = self._sampler
        if self._recorder is None:
            self._recorder = TraceRecorder(self._folder, sampler.rank, seed=sampler.seed)
        if sampler.step < self._next_step:
            self._take_back_peek()
        if sampler.step < self._next_step:
            remedy = (
                "Call set_epoch before each epoch. To go on after a break, "
                "keep the loop's iterator, or load the state_dict that was taken there."
            )
            raise MlpackError("these steps have been served already", remedy)
        self._pass = Pass(sampler.epoch, sampler.step, sampler.accumulation)
        return self._pass

    def record(self, current: Pass, info: PackInfo) -> None:
        if current is not self._pass or self._recorder is None:
            cause = "a later pass has begun, and the two would mix in the trace"
            raise MlpackError(cause, "Finish one loop over the loader before the next.")
        self._recorder.record(
            current.step,
            info.sample_ids,
            epoch=current.epoch,
            packs=info.pack_ids,
            lengths=info.lengths,
            columns=info.trace_columns,
        )
        current.batches += 1
        self._next_step = current.next_step

    def sync(self) -> None:
        if self._recorder is not None:
            self._recorder.sync()

    def close(self) -> None:
        if self._recorder is not None:
            self._recorder.close()

    def resume(self) -> None:
        """Call this once the sampler has loaded a state."""
        sampler = self._sampler
        if self._recorder is not None:
            if self._next_step == 1 and recorded_seed(self._folder) != sampler.seed:
                self._take_back_peek()  # it was at an order that is now given up
            self._recorder.close()
        self._recorder = None
        self._pass = None
        self._require_same_order()
        self._recorder = TraceRecorder(
            self._folder,
            sampler.rank,
            resume_at=sampler.step,
            ranks=sampler.ranks,
            seed=sampler.seed,
        )
        # These steps never start again, so the cut need not wait to learn the epoch.
        self._recorder.close()
        self._recorder.reopen()
        self._next_step = sampler.step

    def _take_back_peek(self) -> None:
        """A pass that was left after one step, as by `next(iter(loader))`, was only a look."""
        last = self._pass
        if last is None or self._recorder is None or last.is_finished:
            return
        if last.next_step == last.first_step + 1:
            self._recorder.drop_from(last.first_step)
            self._next_step = last.first_step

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
            if items := sampler.items_in(step.number):
                served = PackInfo.of(sampler.dataset.__getitems__(items)).sample_ids
                if recorded.cell(step, "sample") not in served.astype(str):
                    cause = f"its step {step.number} is not the one that this sampler serves"
                    raise MlpackError(cause, "Give this run's own folder, or a new one.", path)
                return
