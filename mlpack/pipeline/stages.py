"""Take one `pack` job through its stages: scan, plan, scatter, write, publish.

Each stage leaves its results in the work folder, and skips what an earlier try left there.
"""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from mlpack.arrays import offsets_from
from mlpack.errors import MlpackError
from mlpack.formats.packed.registry import format_named
from mlpack.pipeline import record, resume
from mlpack.pipeline.cluster import ClusterError
from mlpack.pipeline.executors import Executor
from mlpack.pipeline.limits import policy_for
from mlpack.pipeline.output import OutputFolder
from mlpack.pipeline.placement import Placement, load_array, load_or_make, require_intact_plan
from mlpack.pipeline.row_cache import MemoryCache, RowCache
from mlpack.pipeline.scan import FileVersion, Scan, SourceChanged
from mlpack.pipeline.scanning import scan_and_survey
from mlpack.pipeline.scatter import Scatter
from mlpack.pipeline.shuffle import DiskShuffle, MemoryShuffle, Shuffle, buffer_size, room_for_rows
from mlpack.pipeline.space import require_space
from mlpack.pipeline.survey import Survey
from mlpack.pipeline.tasks import cut_into_tasks
from mlpack.pipeline.write import ShardWriter
from mlpack.places import absolute_name, is_url
from mlpack.sources.manifest import Manifest
from mlpack.sources.source import Source

_MAX_PADDING = 2  # a source that is so many times larger may still fit once it is unpadded


@dataclass(frozen=True, kw_only=True)
class PackJob:
    source: Source
    request: resume.Request
    output: OutputFolder
    executor: Executor
    memory: int

    def run(self) -> Manifest:
        on_disk = [path for path in self.source.paths if not is_url(path)]
        self.executor.require_visible([*on_disk, self.output.work])
        scan = self._new_scan()
        started = resume.begin(self.output, self.request)
        scan = replace(scan, cache=self._new_cache(scan, Path(started.spill)))
        try:
            manifest = self._build(scan, started)
        except SourceChanged:
            self.output.clear_work()  # some of it may be of either version
            shutil.rmtree(started.spill, ignore_errors=True)
            raise
        shutil.rmtree(started.spill, ignore_errors=True)
        beside = format_named(manifest.format).wants_only_shards
        self.output.publish(manifest.render(), beside=beside)
        return manifest

    def _build(self, scan: Scan, started: resume.StartedJob) -> Manifest:
        spill = Path(started.spill)
        scan, survey, placement = self._scan_and_plan(scan, started)

        scatter = None
        if survey.layout.has_tokens:
            scatter = self._new_scatter(scan, survey, placement, spill)
        writer = ShardWriter(
            work=self.output.work,
            staged=self.output.staged,
            layout=survey.layout,
            schema=survey.schema,
            placement=placement,
            format=format_named(self.request.options.format),
            shuffle=None if scatter is None else scatter.shuffle,
        )
        pending = writer.pending_packs()
        if pending or (scatter is not None and not scatter.has_all_receipts()):
            self._require_space(
                writer, survey, scan.cache, share_left=len(pending) / placement.shards
            )
            if scatter is not None:
                self.executor.run("scatter", scatter.run, scatter.pending_sequences())
            self.executor.run("write", writer.run, pending)
        self._require_unchanged_source()
        require_intact_plan(self.output.work)

        if scatter is None:
            lengths = load_array(self.output.work, "lengths")
            content = record.tally_of_lengths(lengths)
        else:
            content = scatter.total()
        shards, sidecars = writer.finish()
        return record.build_manifest(
            job=started,
            source=self.source,
            survey=survey,
            placement=placement,
            content=content,
            shards=shards,
            sidecars=sidecars,
        )

    def _new_scan(self) -> Scan:
        parts = self.source.parts()
        if not self.executor.shares_memory:  # a cluster's workers may have another current folder
            parts = [replace(part, path=absolute_name(part.path)) for part in parts]
        return Scan(
            tasks=cut_into_tasks(parts),
            tokens=self.request.options.tokens,
            ranged_columns=tuple(format_named(self.request.options.format).value_limits),
            folder=self.output.work,
            versions=self._versions(),
        )

    def _new_cache(self, scan: Scan, spill: Path) -> RowCache:
        if not self.executor.shares_memory and self.source.has_tokens:
            # Before the scan, in which a worker would make a folder of that name on its own disk.
            spill.mkdir(parents=True, exist_ok=True)
            self.executor.require_visible([spill])
        max_bytes = room_for_rows(self.memory)
        may_fit = sum(part.size for part in scan.parts) <= _MAX_PADDING * max_bytes
        in_memory = self.executor.shares_memory and may_fit
        return RowCache(folder=spill / "rows", memory=MemoryCache(max_bytes) if in_memory else None)

    def _versions(self) -> dict[str, dict[str, FileVersion]]:
        if self.source.is_generated:
            return {}
        name_of: Callable[[Path], str] = str if self.executor.shares_memory else absolute_name
        versions = {}
        for file in self.source.files:
            names = [name_of(path) for path in (file.path, *file.container.companions(file.path))]
            versions[names[0]] = {name: FileVersion.of(name) for name in names}
        return versions

    def _scan_and_plan(
        self, scan: Scan, started: resume.StartedJob
    ) -> tuple[Scan, Survey, Placement]:
        options = self.request.options
        try:
            scan, survey = scan_and_survey(self.source, options, scan, self.executor)
            self.executor.progress("plan", 0, 1)
            placement = load_or_make(self.output.work, survey, options, started.seed)
            self.executor.progress("plan", 1, 1)
        except ClusterError:
            raise
        except MlpackError:
            self.output.clear_work()  # bad input leaves nothing to resume
            shutil.rmtree(started.spill, ignore_errors=True)
            raise
        if scan.cache is not None and not survey.is_cache_usable:
            scan.cache.clear()
        # The large arrays are let go, since the tasks map the saved copies.
        return scan, replace(survey, lengths=np.zeros(0), masked_counts=np.zeros(0)), placement

    def _new_scatter(
        self, scan: Scan, survey: Survey, placement: Placement, spill: Path
    ) -> Scatter:
        first_parts = offsets_from(np.array([len(parts) for parts in scan.tasks]))
        first_ids = survey.first_ids[first_parts]
        if placement.split_sequences:
            first_ids = load_array(self.output.work, "first_pieces")[first_ids]
        return Scatter(
            work=self.output.work,
            scan=scan,
            task_ids=[range(start, stop) for start, stop in pairwise(first_ids.tolist())],
            layout=survey.layout,
            schema=survey.spill_schema,
            policy=policy_for(self.request.options, placement.max_length),
            shuffle=self._new_shuffle(survey.content_bytes, placement, spill, scan),
        )

    def _new_shuffle(
        self, content_bytes: int, placement: Placement, spill: Path, scan: Scan
    ) -> Shuffle:
        room = room_for_rows(self.memory)
        in_memory = self.executor.shares_memory and content_bytes <= room
        holds_rows = in_memory or (scan.cache is not None and scan.cache.memory is not None)
        for_buffers = self.memory - min(content_bytes, room) if holds_rows else self.memory
        buffer_bytes = buffer_size(content_bytes, for_buffers // self.executor.workers)
        bytes_per_block = content_bytes * placement.packs_per_block / placement.packs
        blocks_per_bucket = max(1, math.floor(buffer_bytes / bytes_per_block))
        # A bucket never spans two shards, so each shard can be written on its own.
        first_packs = [
            block.start
            for shard in range(placement.shards)
            for block in placement.blocks(shard)[::blocks_per_bucket]
        ]
        bounds = load_array(self.output.work, "offsets")[[*first_packs, placement.packs]]
        if in_memory:
            return MemoryShuffle(bounds=bounds, buffer_bytes=buffer_bytes)

        spill.mkdir(parents=True, exist_ok=True)
        shuffle = DiskShuffle(
            folder=spill,
            bounds=bounds,
            tasks=len(scan.tasks),
            tasks_name=scan.name,
            buffer_bytes=buffer_bytes,
        )
        shuffle.remove_stale()
        return shuffle

    def _require_space(
        self, writer: ShardWriter, survey: Survey, cache: RowCache | None, *, share_left: float
    ) -> None:
        output_bytes = writer.format.estimated_bytes(
            writer.placement.totals,
            content_bytes=survey.content_bytes,
            source_bytes=sum(part.size for part in survey.parts),
        )
        needs = {writer.staged: int(output_bytes * share_left)}
        if isinstance(writer.shuffle, DiskShuffle):
            needs[writer.shuffle.folder] = survey.content_bytes - writer.shuffle.spilled_bytes()
        remedy = "Free some, or move the spill with `spill_dir`; the same command then goes on."
        if cache is not None:
            with_cache = dict(needs)
            if isinstance(writer.shuffle, DiskShuffle):
                with_cache[writer.shuffle.folder] -= cache.bytes_freed_early(self.executor.workers)
            with suppress(MlpackError):
                require_space(with_cache, remedy)
                return
            cache.clear()  # the job is slower without it, but may fit
        require_space(needs, remedy)

    def _require_unchanged_source(self) -> None:
        if self.source.fingerprint() != self.request.source_fingerprint:
            raise SourceChanged.at(self.source.name)
