"""What a run has trained on: its trace, its counts, and what its checkpoints need to go on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState

from mlpack.common.errors import MlpackError
from mlpack.order.recording.rank_file import RankFile
from mlpack.order.recording.recorded_files import rank_path, rank_paths
from mlpack.storage import PathLike, explaining_os_errors, local_path
from mlpack.training.collators.pack_info import INFO, PackInfo, StepCounts, step_counts
from mlpack.training.datasets.memory_packs import MemoryPacks
from mlpack.training.hf.loaders import StepSampler
from mlpack.training.ranks import wait_for_all
from mlpack.training.samplers.sampler_trace import SamplerTrace

_KEY = "mlpack"  # among the callbacks' states, in a checkpoint's trainer_state.json
_UNSAVED = "_no_checkpoint"  # marks the trace of a run that has neither been saved nor ended


class ProgressCallback(TrainerCallback):
    """A step counts once the optimizer has taken it."""

    def __init__(self, sampler: StepSampler, trace: PathLike | None) -> None:
        self.sampler = sampler
        self._has_begun = False
        self.tokens = 0  # in the whole run, on all ranks
        self._folder = None if trace is None else local_path(trace, "`trace`")
        self._trace: SamplerTrace | None = None
        self._fetched: tuple[list[PackInfo], StepCounts] | None = None
        self._unlogged: list[StepCounts] = []

    def use(self, sampler: StepSampler) -> None:
        if not self._has_begun and sampler.is_seed_drawn:
            sampler.seed = self.sampler.seed  # a look at the loader may have shown this order
        self.sampler = sampler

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

    def keep_trace(self) -> None:
        """From now on, a new run cannot take this one's folder."""
        if self._folder is not None:
            (self._folder / _UNSAVED).unlink(missing_ok=True)

    def close(self) -> None:
        if self._trace is not None:
            self._trace.close()

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._has_begun = True
        self._unlogged = []
        callbacks = _callback_states(state)
        is_resumed = state.global_step > 0 or _KEY in callbacks
        if is_resumed:
            self._load(callbacks.get(_KEY), state.global_step)
        # The step is in the same file, so the state from the course's start is all that is needed.
        self.sampler.go_to_step(0)
        order = self.sampler.state_dict()
        self.tokens = callbacks[_KEY]["tokens"] if is_resumed else 0
        callbacks[_KEY] = {"order": order, "packs": self._packs_checksum(), "tokens": self.tokens}
        self.sampler.go_to_step(state.global_step)
        if self._folder is not None:
            self._begin_trace(self._folder, is_resumed)
        if args.process_index == 0:
            print(self._announcement(state.max_steps, is_resumed), flush=True)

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
        self.keep_trace()

    def _announcement(self, steps: int, is_resumed: bool) -> str:
        """A batch size that counts packs is easily taken for one that counts sequences."""
        sampler = self.sampler
        packs = round(sampler.batch_size / sampler.ratio)
        tokens = packs * sampler.tokens_per_pack
        size = (
            f"mlpack: {steps:,} steps. Packs in a step: {packs:,}, with on average "
            f"{sampler.batch_size:,.1f} sequences and {tokens:,.0f} tokens. "
            "To choose the sequences, give `attach` its `sequences_per_step`."
        )
        if len(shares := sampler.token_shares) > 1:
            size += f" The sets have {', '.join(f'{each:.1%}' for each in shares)} of the tokens."
        seed = f"mlpack: the order's seed is {sampler.seed}."
        if sampler.is_seed_drawn and not is_resumed:
            seed += (
                " It was drawn, since the trainer's `seed` has its default of 42. "
                f"To repeat this run, set `data_seed={sampler.seed}`."
            )
        return f"{size}\n{seed}"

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
        self.sampler.load_state_dict(
            saved["order"] | {"step": step}, allow_change=self.sampler.allows_change
        )

    def _packs_checksum(self) -> int | None:
        packs = self.sampler.dataset
        return packs.checksum if isinstance(packs, MemoryPacks) else None

    def _begin_trace(self, folder: Path, is_resumed: bool) -> None:
        path = rank_path(folder, self.sampler.rank)
        if not is_resumed:
            self._set_crashed_run_aside(folder)
        if not is_resumed and path.is_file() and path.stat().st_size:
            remedy = "Give each run its own `trace`, or pass `resume_from_checkpoint`."
            raise MlpackError("it already holds a trace", remedy, path)
        self._trace = SamplerTrace(folder, self.sampler)
        if is_resumed:
            self._trace.resume()
        self._trace.begin_pass()  # a folder that will not do is refused before the first step
        if is_resumed:
            self.keep_trace()
        else:
            wait_for_all()  # or a slower rank would take the mark for an earlier run's
            (folder / _UNSAVED).touch()

    def _set_crashed_run_aside(self, folder: Path) -> None:
        """It died before its first checkpoint, so it can only start again."""
        rank, ranks = self.sampler.rank, self.sampler.ranks
        if (folder / _UNSAVED).exists():
            for owner, path in rank_paths(folder).items():
                if owner % ranks == rank:
                    with explaining_os_errors(path):
                        RankFile(path).close()  # refuses the file of a run that is still alive
                        path.replace(path.with_name(f"_{path.name}.crashed"))
        wait_for_all()


def _callback_states(state: Any) -> dict[str, Any]:
    return state.stateful_callbacks
