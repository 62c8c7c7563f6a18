import csv
import errno
import fcntl
import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import message

import mlpack
from mlpack import MlpackError, TraceRecorder


class TensorOnGpu:
    """Gives up its values only through `cpu`, as such a tensor does."""

    def __init__(self, values):
        self._values = values

    def cpu(self):
        return np.array(self._values)


def record_twelve_steps():
    with TraceRecorder("run") as recorder:
        for step in range(12):
            recorder.record(step, TensorOnGpu([100 + 2 * step, 101 + 2 * step]), lengths=[5, 6])
    return recorder.path


def rows_found():
    return message(mlpack.check("run"), "coverage.repeated")


def test_the_file_is_plain_csv_with_names_in_quotes():
    with TraceRecorder("run", rank=2) as recorder:
        recorder.record(0, [7, 8], epoch=0)
        recorder.record(1, [], epoch=0)
        recorder.record(2, ['a,"b"'], epoch=1)
    expected = 'step,rank,sample,epoch\n0,2,7,0\n0,2,8,0\n2,2,"a,""b""",1\n'
    assert recorder.path.read_text() == expected


@pytest.mark.parametrize("bytes_lost", [3, 8, 10])
def test_a_torn_trace_is_read_up_to_its_last_whole_step(bytes_lost):
    path = record_twelve_steps()
    path.write_bytes(path.read_bytes()[:-bytes_lost])
    assert "22 rows" in rows_found()


def test_a_resume_drops_the_later_steps_and_the_torn_line():
    path = record_twelve_steps()
    path.write_bytes(path.read_bytes()[:-8])
    with TraceRecorder("run", resume_at=10) as recorder:
        recorder.record(10, ['a,"b"'], lengths=[1])
    assert "21 rows" in rows_found()


def test_a_second_run_cannot_use_the_same_folder():
    record_twelve_steps()
    with pytest.raises(MlpackError, match="resume_at"):
        TraceRecorder("run")


def test_the_columns_cannot_change_across_a_resume():
    record_twelve_steps()
    with (
        TraceRecorder("run", resume_at=10) as recorder,
        pytest.raises(MlpackError, match="step,rank,sample,length"),
    ):
        recorder.record(10, [1])


@pytest.mark.parametrize("name", ["two\nlines", "two\rlines"])
def test_an_id_cannot_hold_a_line_break(name):
    with TraceRecorder("run") as recorder, pytest.raises(MlpackError, match="line break"):
        recorder.record(0, [name])


def places(path):
    """The epoch and the step of each row."""
    with open(path) as file:
        return [(int(row["epoch"]), int(row["step"])) for row in csv.DictReader(file)]


def record_places(recorder, epochs_and_steps):
    for epoch, step in epochs_and_steps:
        recorder.record(step, [step], epoch=epoch)


RESTARTING = [(epoch, step) for epoch in range(3) for step in range(5)]


@pytest.mark.parametrize("recorded", range(1, len(RESTARTING)))
def test_steps_that_start_again_resume_from_any_checkpoint(recorded):
    for checkpoint in range(recorded + 1):
        folder = f"run_{checkpoint}"
        for rank in range(2):
            with TraceRecorder(folder, rank) as recorder:
                record_places(recorder, RESTARTING[:recorded])
        _, step = RESTARTING[checkpoint]
        with TraceRecorder(folder, resume_at=step, ranks=1) as recorder:
            record_places(recorder, RESTARTING[checkpoint:])
        assert places(recorder.path) == RESTARTING
        assert places(f"{folder}/rank_1.csv") == RESTARTING[:checkpoint]


def test_a_resume_that_records_nothing_cuts_only_the_latest_epoch():
    with TraceRecorder("run") as recorder:
        record_places(recorder, RESTARTING)
    TraceRecorder("run", resume_at=2).close()
    assert places(recorder.path) == RESTARTING[:12]


def test_a_torn_step_is_found_in_the_latest_epoch():
    with TraceRecorder("run") as recorder:
        record_places(recorder, RESTARTING[:13])
    recorder.path.write_bytes(recorder.path.read_bytes()[:-2])
    assert "12 rows" in rows_found()


@pytest.mark.parametrize("zeros", [1, 70_000, 3_000_000])
@pytest.mark.parametrize(("bytes_lost", "rows"), [(0, 24), (3, 22)])
def test_zeros_after_a_crash_are_not_read(zeros, bytes_lost, rows):
    path = record_twelve_steps()
    content = path.read_bytes()
    path.write_bytes(content[: len(content) - bytes_lost] + bytes(zeros))
    assert f"{rows} rows" in rows_found()
    with TraceRecorder("run", resume_at=11) as recorder:
        recorder.record(11, [122, 123], lengths=[5, 6])
    assert path.read_bytes() == content


def test_a_rank_that_is_all_zeros_has_no_steps():
    record_twelve_steps()
    Path("run/rank_1.csv").write_bytes(bytes(5000))
    assert "24 rows" in rows_found()


@pytest.mark.parametrize("resume_at", [None, 0])
def test_a_second_recorder_is_refused_before_either_records(resume_at):
    with TraceRecorder("run") as first:
        with pytest.raises(MlpackError, match="another recorder"):
            TraceRecorder(Path("run").absolute(), resume_at=resume_at)
        first.record(0, [1], epoch=0)
    assert places(first.path) == [(0, 0)]


def test_another_process_cannot_resume_a_live_trace():
    script = "import mlpack; mlpack.TraceRecorder('run', resume_at=0)"
    with TraceRecorder("run") as recorder:
        recorder.record(0, [1], epoch=0)
        other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "another recorder" in other.stderr
    assert places(recorder.path) == [(0, 0)]


def test_a_worker_that_outlives_the_run_does_not_hold_its_lock():
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2, timeout=30)
    with TraceRecorder("run"):
        worker = context.Process(target=lambda: (barrier.wait(), barrier.wait()))
        worker.start()
        barrier.wait()
    try:
        with TraceRecorder("run") as recorder:
            recorder.record(0, [1], epoch=0)
    finally:
        barrier.wait()
        worker.join()
    assert places(recorder.path) == [(0, 0)]


def test_a_resume_in_one_process_ends_the_earlier_recorder():
    earlier = TraceRecorder("run")
    record_places(earlier, RESTARTING[:4])
    with TraceRecorder("run", resume_at=2), pytest.raises(MlpackError, match="resumed"):
        earlier.record(4, [4], epoch=0)
    assert places(earlier.path) == RESTARTING[:2]


def test_without_locks_a_second_writer_is_still_noticed(monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with TraceRecorder("run") as recorder:
        recorder.path.write_text("step,rank,sample\n0,0,1\n")
        with pytest.raises(MlpackError, match="has changed this trace"):
            recorder.record(0, [2])


def test_a_folder_keeps_its_seed():
    with TraceRecorder("run", seed=1) as recorder:
        record_places(recorder, RESTARTING[:4])
    TraceRecorder("run", resume_at=4).close()
    for options in ({"resume_at": 2}, {"rank": 1}):
        with pytest.raises(MlpackError, match="seed 1, but this one's is 2"):
            TraceRecorder("run", seed=2, **options)
    assert places(recorder.path) == RESTARTING[:4]


@pytest.mark.parametrize("has_marker", [True, False])
def test_checkpoints_and_logs_may_share_the_folder(has_marker):
    record_twelve_steps()
    if not has_marker:
        Path("run/_trace.json").unlink()
    Path("run/checkpoint-10").mkdir()
    Path("run/checkpoint-10/rank_0.pt").write_bytes(b"PK\x03\x04")
    Path("run/checkpoint-10/losses.csv").write_text("step,loss\n0,2.5\n")
    Path("run/rank_0.pt").write_bytes(b"PK\x03\x04")
    Path("run/metrics.csv").write_text("step,loss\n0,2.5\n")
    Path("run/log.jsonl").write_text('{"step": 0, "loss": 2.5}\n')
    assert "24 rows" in rows_found()


def test_a_folder_of_runs_is_still_refused():
    for run in range(2):
        with TraceRecorder(f"runs/{run}") as recorder:
            recorder.record(0, [1])
    with pytest.raises(MlpackError, match="its own argument"):
        mlpack.check("runs")
