"""Decide what a folder's earlier job means for this one: done already, to be resumed, or in the way."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import mlpack
from mlpack.errors import MlpackError
from mlpack.files import write_whole
from mlpack.pipeline.output import OutputFolder
from mlpack.pipeline.settings import Settings
from mlpack.seeds import seed_or_fresh
from mlpack.sources.manifest import Manifest, listed_files, read_manifest

_FLAGS = {"algorithm": "--algo"}


@dataclass(frozen=True)
class Request:
    settings: Settings
    seed: int | None
    fingerprint: str
    overwrite: bool
    spill_dir: Path | None

    def recorded(self) -> dict[str, Any]:
        return {
            "settings": json.loads(json.dumps(asdict(self.settings))),
            "source_fingerprint": self.fingerprint,
        }

    def difference_from(self, earlier: dict[str, Any]) -> str | None:
        if earlier.get("source_fingerprint") != self.fingerprint:
            return "the source has changed, or is another"
        if self.seed not in (None, earlier["seed"]):
            return f"--seed was {earlier['seed']}"
        for name, value in self.recorded()["settings"].items():
            before = earlier.get("settings", {}).get(name)
            if value != before and (
                value is None or value != earlier.get(name)
            ):  # naming a default changes nothing
                return f"{_FLAGS.get(name, '--' + name.replace('_', '-'))} was {'not given' if before is None else before}"
        return None


def finished_manifest(output: OutputFolder, request: Request) -> Manifest | None:
    """The manifest of the same job, if that is already done."""
    if not output.is_finished or (request.overwrite and not output.was_published):
        return None
    manifest = read_manifest(output.path)
    assert manifest is not None
    sizes = {path.name: path.stat().st_size for path in output.path.iterdir()}
    damaged = any(
        sizes.get(name) != entry["bytes"] for name, entry in listed_files(manifest).items()
    )
    difference = "a shard is missing or damaged" if damaged else request.difference_from(manifest)
    if difference and not request.overwrite:
        remedy = "Pass --overwrite to replace it, or choose another folder with -o."
        raise MlpackError(f"it already holds packed data, but {difference}", remedy, output.path)
    return None if difference else manifest


def begin(output: OutputFolder, request: Request) -> tuple[int, Path]:
    """Start the job or take it up again. Returns its seed and its spill folder."""
    record = output.work / "job.json"
    name = "mlpack-spill-" + hashlib.sha256(bytes(output.work.resolve())).hexdigest()[:12]
    spill = (request.spill_dir or output.work).absolute() / name
    earlier = json.loads(record.read_text()) if record.exists() else None
    difference = earlier and request.difference_from(earlier)
    if earlier and earlier["mlpack"] != mlpack.__version__:
        difference = f"mlpack was at version {earlier['mlpack']}"
    if difference and not request.overwrite:
        remedy = "Repeat the first command to finish that job, or pass --overwrite to start again."
        raise MlpackError(f"it holds an unfinished job, but {difference}", remedy, output.path)
    if earlier and (difference or earlier["spill"] != str(spill)):
        shutil.rmtree(Path(earlier["spill"]).with_name(name), ignore_errors=True)
    if difference or not earlier:
        output.clear_work()
        shutil.rmtree(spill, ignore_errors=True)
        earlier = {
            "mlpack": mlpack.__version__,
            "seed": seed_or_fresh(request.seed),
            **request.recorded(),
        }
    for leftover in output.work.glob("writing-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    write_whole(record, json.dumps(earlier | {"spill": str(spill)}))
    output.staged.mkdir(exist_ok=True)
    return earlier["seed"], spill
