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


def test_an_id_cannot_hold_a_line_break():
    with TraceRecorder("run") as recorder, pytest.raises(MlpackError, match="line break"):
        recorder.record(0, ["two\nlines"])
