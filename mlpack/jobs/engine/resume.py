"""What a folder's earlier job means for this one: done already, to be resumed, or in the way."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from mlpack._version import __version__
from mlpack.common.errors import MlpackError
from mlpack.common.seeds import require_seed, seed_or_fresh
from mlpack.jobs.engine.output import Output
from mlpack.jobs.engine.resources import Resources
from mlpack.jobs.engine.stage import Work
from mlpack.sources.file_faults import file_faults
from mlpack.sources.manifest import MANIFEST, OWN_PREFIX, Manifest, is_unedited, read_manifest
from mlpack.sources.prepared import read_prepared
from mlpack.sources.source import Source
from mlpack.sources.stored_json import to_json
from mlpack.storage import snapshot

_REPLACE = "Pass `overwrite=True` to replace it, or choose another folder with `output`."
_CHANGES_NO_OUTPUT = {"files_as_is"}


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that the user asks for."""

    command: str
    source: Source
    options: Any  # the command's record of those that decide what is written
    seed: int | None  # without one, a resumed job keeps the seed that it first drew
    output: Path
    overwrite: bool
    resources: Resources
    manifest_name: str = MANIFEST
    wants_only_shards: bool = False  # then the manifest and the sidecars go beside the folder

    def __post_init__(self) -> None:
        if self.seed is not None:
            require_seed(self.seed)

    @cached_property
    def source_fingerprint(self) -> str:
        return self.source.fingerprint()


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """What tells one job from another. An unfinished one has it in its output."""

    command: str
    seed: int
    settings: dict[str, Any]
    source_fingerprint: str
    chosen: dict[str, Any] = field(default_factory=dict)  # for settings that were left open
    version: str = __version__
    started: str = ""
    spill: str = ""


def finished_manifest(output: Output, request: Request) -> str | None:
    """The manifest of the same job, if that is done and whole."""
    unfinished = _unfinished_job(output)
    is_resumed = unfinished is not None and _difference(request, unfinished) is None
    if request.overwrite or is_resumed or output.earlier_manifest is None:
        return None
    if request.manifest_name != MANIFEST:
        raise MlpackError("it already holds unpacked data", _REPLACE, output.path)

    with snapshot():
        manifest = read_prepared(output.path) or read_manifest(output.path)
        assert manifest is not None
        is_packed = isinstance(manifest, Manifest)
        finished = JobRecord(
            command="pack" if is_packed else "prepare",
            seed=manifest.seed,
            settings=to_json(manifest.options),
            source_fingerprint=manifest.source_fingerprint,
            chosen=to_json(manifest.resolved_options) if isinstance(manifest, Manifest) else {},
        )
        difference = _difference(request, finished)
        text = output.earlier_manifest.decode("utf-8-sig")
        if difference is None and not is_unedited(json.loads(text)):
            difference = "its manifest was changed"
        if difference is None and any(file_faults(output.path, manifest, checksums=True)):
            difference = "a shard is missing or damaged"
    if difference is not None:
        cause = f"it already holds {'packed' if is_packed else 'prepared'} data, but {difference}"
        raise MlpackError(cause, _REPLACE, output.path)
    if unfinished is None:
        output.clear_work()  # of a try that another machine has finished
    return text


def begin(output: Output, request: Request) -> tuple[JobRecord, Work]:
    """Start the job, or take it up again. Another job's work goes only if the user says so."""
    earlier = _unfinished_job(output)
    resumed = None if request.overwrite else earlier
    if resumed is not None and (difference := _difference(request, resumed)):
        remedy = (
            "Repeat the first command to finish that job, or pass `overwrite=True` to start again."
        )
        raise MlpackError(f"it holds an unfinished job, but {difference}", remedy, output.path)

    work = Work(output.work, _spill_folder(output, request))
    record = JobRecord(
        command=request.command,
        seed=seed_or_fresh(request.seed) if resumed is None else resumed.seed,
        settings=to_json(request.options),
        source_fingerprint=request.source_fingerprint,
        started=datetime.now().isoformat() if resumed is None else resumed.started,
        spill=str(work.spill),
    )
    output.claim(asdict(record))

    if earlier is not None and earlier.spill != record.spill:
        # Only a folder with our own name is removed, whatever the record says.
        shutil.rmtree(Path(earlier.spill).parent / work.spill.name, ignore_errors=True)
    if resumed is None:
        output.clear_work()
        shutil.rmtree(work.spill, ignore_errors=True)
    for folder in (work.receipts, work.staged, work.spill):
        folder.mkdir(parents=True, exist_ok=True)
    return record, work


def _spill_folder(output: Output, request: Request) -> Path:
    """Named after the output, so that several jobs can share one `spill_dir`."""
    digest = hashlib.sha256(bytes(output.work.resolve())).hexdigest()
    home = request.resources.spill_dir or output.work
    return home.absolute() / f"{OWN_PREFIX}spill-{digest[:12]}"


def _unfinished_job(output: Output) -> JobRecord | None:
    """A record in another release's form counts as none, so that job starts again."""
    record = output.earlier_claim
    if record is None or record.keys() != {each.name for each in fields(JobRecord)}:
        return None
    return JobRecord(**record)


def _difference(request: Request, earlier: JobRecord) -> str | None:
    settings = to_json(request.options)
    if request.command != earlier.command:
        return "another command wrote it"
    if earlier.version != __version__:
        return f"mlpack was at version {earlier.version}"
    if settings.get("kind") != earlier.settings.get("kind"):
        return "of another kind"
    if request.source_fingerprint != earlier.source_fingerprint:
        return "the source has changed, or is another"
    if request.seed not in (None, earlier.seed):
        return f"`seed` was {earlier.seed}"
    for name, value in settings.items():
        before = earlier.settings.get(name)
        # Naming what that job chose by default is no difference.
        if name not in _CHANGES_NO_OUTPUT and value not in (
            before,
            earlier.chosen.get(name, before),
        ):
            return _as_it_was(name, before)
    return None


def _as_it_was(name: str, value: Any) -> str:
    if name == "tokenizer":
        return "the tokenizer or its chat template was another"
    if isinstance(value, list):
        value = ", ".join(value) or None
    return f"`{name}` was {'not given' if value is None else value}"
