"""What a run has trained on: its trace, its counts, and what its checkpoints need to go on."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback, TrainerState

from mlpack.errors import MlpackError
from mlpack.files import PathLike
from mlpack.places import local_path
from mlpack.traces.recorded_files import rank_path
from mlpack.training.collators.pack_info import INFO, PackInfo, StepCounts, step_counts
from mlpack.training.data.memory_packs import MemoryPacks
from mlpack.training.hf.loaders import StepSampler
from mlpack.training.loading.sampler_trace import SamplerTrace

_KEY = "mlpack"  # among the callbacks' states, in a checkpoint's trainer_state.json


class Progress(TrainerCallback):
    """A step counts once the optimizer has taken it."""

    def __init__(self, sampler: StepSampler, trace: PathLike | None) -> None:
        self.sampler = sampler
        self.has_begun = False
        self.tokens = 0  # in the whole run, on all ranks
        self._folder = None if trace is None else local_path(trace, "`trace`")
        self._trace: SamplerTrace | None = None
        self._fetched: tuple[list[PackInfo], StepCounts] | None = None
        self._unlogged: list[StepCounts] = []

    def note_fetched(self, batches: list[dict[str, Any]]) -> None:
        self._fetched = [batch[INFO] for batch in batches], step_counts(batches)

    def take_logs(self) -> dict[str, float]:
        """Means over the steps since the last call, and over all ranks together."""
        steps, self._unlogged = self._unlogged, []
        if not steps:
            return {}
        return {
            "tokens_per_step": sum(step.tokens for step in steps) / len(steps),
            "sequences_per_step": sum(step.sequences for step in steps) / len(steps),
        }

    def sync(self) -> None:
        if self._trace is not None:
            self._trace.sync()

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self.has_begun = True
        self._unlogged = []
        callbacks = _callback_states(state)
        is_resumed = state.global_step > 0 or _KEY in callbacks
        if is_resumed:
            self._load(callbacks.get(_KEY), state.global_step)
        # The step is in the same file, so the state from the run's start is all that is needed.
        self.sampler.go_to_step(0)
        order = self.sampler.state_dict()
        self.tokens = callbacks[_KEY]["tokens"] if is_resumed else 0
        callbacks[_KEY] = {"order": order, "packs": self._packs_checksum(), "tokens": self.tokens}
        self.sampler.go_to_step(state.global_step)
        self._begin_trace(is_resumed)

    def on_optimizer_step(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        assert self._fetched is not None
        infos, counts = self._fetched
        self._unlogged.append(counts)
        self.tokens += counts.tokens
        _callback_states(state)[_KEY]["tokens"] = self.tokens
        if self._trace is not None:
            self.sampler.go_to_step(state.global_step)
            current = self._trace.begin_pass()
            for info in infos:
                self._trace.record(current, info)

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self.sync()

    def _load(self, saved: dict[str, Any] | None, step: int) -> None:
        if saved is None:
            cause = (
                f"the checkpoint of step {step:,} was saved without mlpack.hf.attach, "
                "so it has no seed, and its order cannot be continued"
            )
            raise MlpackError(cause, "Load its weights into the model, and start a new run.")
        checksums = {saved["packs"], self._packs_checksum()}
        if None not in checksums and len(checksums) > 1:
            remedy = "Give `pack_dataset` the same data and the same `seed` in every start."
            raise MlpackError("these are not the packs that the saved run trained on", remedy)
        self.sampler.load_state_dict(saved["order"])

    def _packs_checksum(self) -> int | None:
        packs = self.sampler.dataset
        return packs.checksum if isinstance(packs, MemoryPacks) else None

    def _begin_trace(self, is_resumed: bool) -> None:
        if self._folder is None:
            return
        path = rank_path(self._folder, self.sampler.rank)
        if not is_resumed and path.is_file() and path.stat().st_size:
            remedy = "Give each run its own `trace`, or pass `resume_from_checkpoint`."
            raise MlpackError("it already holds a trace", remedy, path)
        self._trace = SamplerTrace(self._folder, self.sampler)
        if is_resumed:
            self._trace.resume()
        self._trace.begin_pass()  # a folder that will not do is refused before the first step


def _callback_states(state: Any) -> dict[str, Any]:
    return state.stateful_callbacks
