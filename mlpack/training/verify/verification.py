"""Run the same sequences packed and alone, and say what differs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mlpack.common.arrays import round_up
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import IGNORED_LABEL, TOKENS
from mlpack.training.collators.collate import FlatCollator
from mlpack.training.collators.pack_info import INFO
from mlpack.training.datasets.examples import Example
from mlpack.training.verify.mismatch import Mismatch
from mlpack.training.verify.probes import DataSample, Probe
from mlpack.training.verify.runner import Runner, influence, nudged

Collator = Callable[[Any], Mapping[str, Any]]

_WIDE = 1100  # tokens in the long batch at least, since some layers pool blocks of a row
_LEAST_UNMASKED = 0.3  # of the tokens, under a collator that masks them at random
_PROBE_MULTIPLE = 64
_NOISE_FACTOR = 5  # how far a sound model may move, in units of its measured noise
_LEAST_TOLERANCE = 2e-5  # sums in another order move float32 outputs by up to a tenth of this


@dataclass(frozen=True)
class Verification:
    """What `verify` showed. Differences are relative to the size of a token's outputs."""

    sequences: int
    longest: int  # tokens
    difference: float  # the largest, packed against alone
    tolerance: float  # from the model's measured noise


class BatchSlice(NamedTuple):
    """Where a sequence stands in a batch. It indexes a tensor."""

    row: int
    tokens: slice


class _Batch(NamedTuple):
    inputs: dict[str, Any]
    labels: Tensor | None
    sequences: list[Example]
    places: list[BatchSlice]  # of the sequences


def verify(model: nn.Module, collator: Collator, dataset: Any) -> Verification:
    """Show that `model` gives each sequence of `collator`'s batches what it gives that one alone.

    Raises `MlpackError` if an output differs, or one sequence depends on another. `dataset` is a
    `PackedDataset`, or any packed rows. The model's mode, its weights and their gradients, and the
    random state stay as they were.
    """
    runner = Runner(model)
    with runner.borrowed():
        verifier = Verifier(runner, DataSample(dataset))
        try:
            return verifier.run(collator)
        except Mismatch as reason:
            name = getattr(collator, "__name__", type(collator).__name__)
            remedy = (
                "Use collator_for(model, dataset), which finds a collator or says why none can."
            )
            raise MlpackError(f"{runner.name} with {name}: {reason}", remedy) from reason


class Verifier:
    """One model and one data set, against any number of collators."""

    def __init__(self, runner: Runner, sample: DataSample) -> None:
        self._runner = runner
        self._sample = sample
        self.short = sample.short_probe()
        length = runner.hints.length_past_windows(sample.longest_sequence)
        if (positions := runner.hints.positions) and positions < sample.longest_sequence:
            length = max(length, positions + positions // 2)
        self._long = sample.long_probe(length, tokens=max([_WIDE, *runner.hints.row_spans()]))
        self._require_runs_alone(self.short.sequences[0])
        self.shifts_labels = runner.shifts_labels(self.short.sequences[0])

    def run(self, collator: Collator) -> Verification:
        collate(collator, self._sample.rows[:1])  # it may refuse what the probes leave out
        short = self._batch(collator, self.short)
        with torch.enable_grad():
            require_apart(*self._runner.traced(short.inputs), short.places)
        self._require_labels_inside(short)
        with self._runner.widened():
            results = [self._compare(collator, probe) for probe in (self.short, self._long)]
        return Verification(
            sequences=sum(each.sequences for each in results),
            longest=max(each.longest for each in results),
            difference=max(each.difference for each in results),
            tolerance=max(each.tolerance for each in results),
        )

    def _batch(self, collator: Collator, probe: Probe) -> _Batch:
        inputs = collate(collator, probe.rows())
        labels = inputs.pop("labels", None)  # with them, some models give outputs only at labels
        places = places_of(probe, inputs.get(TOKENS), getattr(collator, "multiple_of", None) or 1)
        ignore = getattr(collator, "ignore", ())
        sequences = [
            sequence.as_served(inputs[TOKENS][place].cpu().numpy(), ignore)
            for sequence, place in zip(probe.sequences, places, strict=True)
        ]
        return _Batch(self._runner.accepted(inputs), labels, sequences, places)

    def _require_labels_inside(self, batch: _Batch) -> None:
        """Whether a sequence's first label may count depends on the model's loss."""
        labels = batch.labels
        if self.shifts_labels is None or labels is None:
            return
        if labels.shape != batch.inputs[TOKENS].shape:  # they are classes
            return
        for sequence, place in zip(batch.sequences, batch.places, strict=True):
            is_served = int(labels[place][0]) != IGNORED_LABEL
            if self.shifts_labels and is_served and place.tokens.start > 0:
                raise Mismatch("one sequence would learn to predict the first token of the next")
            is_stored = sequence.first_label != IGNORED_LABEL
            if not self.shifts_labels and is_stored and not is_served:
                raise Mismatch("each sequence loses its first label, which this model would learn")

    def _compare(self, collator: Collator, probe: Probe) -> Verification:
        inputs, _, sequences, places = self._batch(collator, probe)
        longest = max(sequences, key=len)
        tolerance = tolerance_for(self._noise(longest))
        packed = self._runner.outputs(inputs)
        largest = 0.0
        for sequence, place in zip(sequences, places, strict=True):
            difference = largest_move(packed[place], self._require_runs_alone(sequence))
            if not difference <= tolerance:  # also when it is not a number
                raise Mismatch(
                    f"the outputs of a sequence of {len(sequence):,} tokens differ by "
                    f"{difference:.1e} from those that it has alone, where rounding explains "
                    f"{tolerance:.1e}; {self._likely_cause(probe)}"
                )
            largest = max(largest, difference)
        return Verification(len(sequences), len(longest), largest, tolerance)

    def _likely_cause(self, probe: Probe) -> str:
        if probe is self.short:
            return "the positions, the segments or the mask are not what the model would use"
        return (
            "a short batch was equal, so the model has a local window, "
            "or depends on the length of the row"
        )

    def _noise(self, sequence: Example) -> float:
        """How far the outputs move when each embedding moves by one step of rounding."""
        alone = self._require_runs_alone(sequence)
        moved = self._runner.outputs(self._runner.inputs_alone(sequence), nudged)
        return largest_move(moved[0], alone)

    def _require_runs_alone(self, sequence: Example) -> Tensor:
        """No collator can mend a fault here, so it is the user's error and not a mismatch."""
        runner = self._runner
        try:
            outputs = runner.outputs(runner.inputs_alone(sequence))[0]
        except Mismatch as reason:
            cause = f"{runner.name} cannot be shown equal, even on {len(sequence):,} tokens alone"
            remedy = (
                "Packs need a model with an output for each token, whose vocabulary and longest "
                "input fit the data. Train any other on padded batches."
            )
            raise MlpackError(f"{cause}: {reason}", remedy) from reason
        if outputs.isnan().any():
            cause = f"{runner.name} gives outputs that are not numbers, even without packing"
            raise MlpackError(cause, "Check its weights and their precision.")
        return outputs


def tolerance_for(noise: float) -> float:
    return max(_NOISE_FACTOR * noise, _LEAST_TOLERANCE)


def require_apart(outputs: Tensor, embeddings: Tensor, places: list[BatchSlice]) -> None:
    """A gradient shows a leak of any size, in any precision: without one it is exactly zero."""
    for place in places:
        sizes = influence(outputs[place], embeddings)
        if not sizes.isfinite().all():
            raise Mismatch("the gradient is not finite")
        own = max(float(sizes[place].max()), 1e-30)
        sizes[place] = 0
        if sizes.any():
            raise Mismatch(
                "one sequence changes the output of another "
                f"(its gradient there is {float(sizes.max()) / own:.1e} of that sequence's own)"
            )


def collate(collator: Collator, rows: list[Any]) -> dict[str, Any]:
    """The model's inputs. A probe may be longer than a batch, so its row has no fixed length."""
    if isinstance(collator, FlatCollator) and collator.pad_to_length:
        collator = replace(collator, pad_to_length=None, pad_to_multiple_of=_PROBE_MULTIPLE)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no token of this batch is a target")
        return {name: value for name, value in collator(rows).items() if name != INFO}


def places_of(probe: Probe, tokens: Tensor | None, multiple_of: int = 1) -> list[BatchSlice]:
    """A batch is one row of all the packs, or a row for each that is padded at its end."""
    if (
        not isinstance(tokens, Tensor)
        or tokens.ndim != 2
        or len(tokens) not in (1, len(probe.packs))
    ):
        raise Mismatch(f"the batch's {TOKENS} are neither one row nor a row for each pack")
    rows = [probe.sequences] if len(tokens) == 1 else probe.packs
    places = []
    for row, sequences in enumerate(rows):
        start = 0
        for sequence in sequences:
            places.append(BatchSlice(row, slice(start, start + len(sequence))))
            start += round_up(len(sequence), multiple_of)
    served = torch.cat([tokens[place] for place in places]).cpu().numpy()
    stored = np.concatenate([sequence.per_token[TOKENS] for sequence in probe.sequences])
    if len(served) != len(stored) or np.mean(served == stored) < _LEAST_UNMASKED:
        raise Mismatch(f"the batch's {TOKENS} are not the packs' tokens, in their order")
    return places


def largest_move(ours: Tensor, alone: Tensor) -> float:
    """The largest move of one token's outputs, over the usual size of a token's outputs."""
    # Some models rule a token out with the lowest number there is.
    counts = alone > torch.finfo(alone.dtype).min / 2
    moves = torch.where(counts, ours - alone, 0).norm(dim=-1, dtype=torch.float64)
    sizes = torch.where(counts, alone, 0).norm(dim=-1, dtype=torch.float64)
    return float(moves.max() / sizes.mean().clamp(min=1e-30))
