"""What a folder's earlier job means for this one: done already, to be resumed, or in the way."""

from __future__ import annotations

import hashlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from mlpack._version import __version__
from mlpack.errors import MlpackError
from mlpack.pipeline.output import OutputFolder
from mlpack.pipeline.receipts import load_receipt, save_receipt
from mlpack.seeds import seed_or_fresh
from mlpack.sources.file_faults import file_faults
from mlpack.sources.manifest import Manifest, read_manifest
from mlpack.sources.options import PackOptions
from mlpack.sources.prepared import PreparedManifest, PrepareOptions, read_prepared
from mlpack.sources.stored_json import COUNT, TEXT, Kind, from_json, stored_as, to_json

WRITING_PREFIX = "writing-"  # of the folders in which tasks write their shards

Options = TypeVar("Options", PackOptions, PrepareOptions)
Finished = TypeVar("Finished", Manifest, PreparedManifest)


def _load_options(document: dict[str, Any]) -> PackOptions | PrepareOptions:
    if "kind" in document:
        return from_json(PrepareOptions, document)
    return from_json(PackOptions, document)


@dataclass(frozen=True, kw_only=True)
class Request(Generic[Options]):
    """What the user asks for now."""

    options: Options
    seed: int | None
    source_fingerprint: str
    overwrite: bool
    spill_dir: Path | None


@dataclass(frozen=True, kw_only=True)
class StartedJob(Generic[Options]):
    """The record that lets a job go on after a crash."""

    version: str = stored_as("mlpack", TEXT)
    seed: int = stored_as("seed", COUNT)
    options: Options = stored_as("settings", Kind({}, load=_load_options, dump=to_json))
    source_fingerprint: str = stored_as("source_fingerprint", TEXT)
    spill: str = stored_as("spill", TEXT)


def finished_manifest(
    output: OutputFolder, request: Request, kind: type[Finished]
) -> Finished | None:
    """The manifest of the same job, if that is already done."""
    if request.overwrite and not output.was_published:
        return None
    if not output.is_finished:
        return None
    manifest = read_prepared(output.path) or read_manifest(output.path)
    if manifest is None:
        return None
    if any(file_faults(output.path, manifest, checksums=False)):
        difference: str | None = "a shard is missing or damaged"
    else:
        difference = _difference(request, manifest, resolved=manifest.resolved_options)
    if difference is None and isinstance(manifest, kind):
        return manifest
    replacing = _read_record(output)
    resumes = replacing is not None and not _difference(
        request, replacing, resolved=replacing.options
    )
    if request.overwrite or resumes:
        return None
    remedy = "Pass `overwrite=True` to replace it, or choose another folder with `output`."
    held = "packed" if isinstance(manifest, Manifest) else "prepared"
    raise MlpackError(f"it already holds {held} data, but {difference}", remedy, output.path)


def begin(output: OutputFolder, request: Request[Options]) -> StartedJob[Options]:
    """Start the job, or take it up again."""
    spill = _spill_folder(output, request)
    earlier = _read_record(output)
    resumes = earlier is not None and not request.overwrite
    if earlier is not None and resumes:
        _require_same_job(earlier, request, output.path)
    if earlier is not None and not (resumes and earlier.spill == str(spill)):
        # Only a folder with our own name is removed, whatever the record says.
        shutil.rmtree(Path(earlier.spill).with_name(spill.name), ignore_errors=True)

    if earlier is not None and resumes:
        job = replace(earlier, spill=str(spill))
        for leftover in output.work.glob(f"{WRITING_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
    else:
        output.clear_work()
        shutil.rmtree(spill, ignore_errors=True)
        job = StartedJob(
            version=__version__,
            seed=seed_or_fresh(request.seed),
            options=request.options,
            source_fingerprint=request.source_fingerprint,
            spill=str(spill),
        )
    save_receipt(output.job_record, to_json(job))
    output.staged.mkdir(exist_ok=True)
    return job


def _spill_folder(output: OutputFolder, request: Request) -> Path:
    """Named after the output, so that several jobs can share one `spill_dir`."""
    digest = hashlib.sha256(bytes(output.work.resolve())).hexdigest()
    return (request.spill_dir or output.work).absolute() / f"mlpack-spill-{digest[:12]}"


def _read_record(output: OutputFolder) -> StartedJob | None:
    record = load_receipt(output.job_record)
    return None if record is None else from_json(StartedJob, record)


def _require_same_job(earlier: StartedJob, request: Request, folder: Path) -> None:
    """Another job's work is thrown away only if the user says so."""
    if earlier.version != __version__:
        difference: str | None = f"mlpack was at version {earlier.version}"
    else:
        difference = _difference(request, earlier, resolved=earlier.options)
    if difference:
        remedy = (
            "Repeat the first command to finish that job, or pass `overwrite=True` to start again."
        )
        raise MlpackError(f"it holds an unfinished job, but {difference}", remedy, folder)


def _difference(
    request: Request, earlier: Manifest | PreparedManifest | StartedJob, *, resolved: Any
) -> str | None:
    if type(request.options) is not type(earlier.options):
        return "another command wrote it"
    if getattr(request.options, "kind", None) != getattr(earlier.options, "kind", None):
        return "of another kind"
    if request.source_fingerprint != earlier.source_fingerprint:
        return "the source has changed, or is another"
    if request.seed not in (None, earlier.seed):
        return f"`seed` was {earlier.seed}"
    given: Any = earlier.options
    name = request.options.first_difference(given, resolved)
    if name is None:
        return None
    before = getattr(earlier.options, name)
    if name == "tokenizer":
        return "the tokenizer or its chat template was another"
    if isinstance(before, tuple):
        before = ", ".join(before) or None
    return f"`{name}` was {'not given' if before is None else before}"
