import json
import re
import shutil
import tarfile
from functools import partial
from pathlib import Path

import pytest
from helpers import FIXTURES, event

import mlpack


class EditableSet:
    """A copy of a result set, to be damaged."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.organisation = self.folder.parents[2]
        self.system = self.organisation / "systems" / f"{self.folder.parent.name}.json"

    def log(self, run):
        return self.folder / f"result_{run}.txt"

    def edit(self, pattern, replacement, runs="*"):
        """`runs` is a glob for the logs' numbers."""
        for path in self.folder.glob(f"result_{runs}.txt"):
            replace_in(path, pattern, replacement)

    def edit_system(self, pattern, replacement):
        replace_in(self.system, pattern, replacement)

    def remove_lines(self, pattern, runs="*"):
        self.edit(rf".*{pattern}.*\n", "", runs)

    def set_value(self, key, value, runs="*"):
        self.edit(rf'("{key}", "value": )[^,]*', lambda match: match[1] + json.dumps(value), runs)

    def append(self, content):
        with self.log(0).open("ab") as file:
            file.write(content)

    def lines(self, run):
        return self.log(run).read_text("latin-1").splitlines(keepends=True)

    def until(self, key, run):
        """A log's text as far as the first event of a key, with that."""
        lines = self.lines(run)
        last = next(index for index, line in enumerate(lines) if f'"{key}"' in line)
        return "".join(lines[: last + 1])

    def cut_after(self, key, run):
        self.log(run).write_text(self.until(key, run))

    def shift(self, seconds, *, run, start, only=False):
        """Move the time stamps from the first line that has `start`."""
        lines = self.lines(run)
        first = next(index for index, line in enumerate(lines) if start in line)
        for index in range(first, first + 1 if only else len(lines)):
            lines[index] = re.sub(
                r'(?<="time_ms": )\d+', lambda ms: str(int(ms[0]) + 1000 * seconds), lines[index]
            )
        self.log(run).write_text("".join(lines))

    def add_power(self, first_node=0, runs=range(10)):
        """Two nodes and a switch for each run, whose readings differ by run."""
        for run in runs:
            folder = self.folder / f"power/result_{run}"
            folder.mkdir(parents=True, exist_ok=True)
            readings = [event("power_reading", 500 + run * time, 1000 * time) for time in (1, 2, 5)]
            node = [
                event("power_measurement_start", None, 0),
                event("conversion_eff", 0.9, 0),
                *readings,
                event("power_measurement_stop", None, 6000),
            ]
            for number in (first_node, first_node + 1):
                (folder / f"node_{number}.txt").write_text("".join(node))
            (folder / "sw_0.txt").write_text(event("interconnect_power_est", 120, 0))

    def check(self, **options):
        return mlpack.check(self.organisation.parent, **options)


def replace_in(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text("latin-1"))
    assert count, f"{path} has no {pattern}"
    path.write_text(text, "latin-1")


@pytest.fixture
def generated():
    """The passing fixture."""
    shutil.copytree(FIXTURES / "passing/v5.0", "v5.0")
    return EditableSet("v5.0/example/results/generated/bert")


@pytest.fixture
def lora():
    """The traced fixture, with its traces in `traces`."""
    shutil.copytree(FIXTURES / "traced", ".", dirs_exist_ok=True)
    return EditableSet("v5.1/example/results/generated/llama2_70b_lora")


@pytest.fixture
def llama(review):
    """A published set of llama31_8b, checked without the schedule, which it does not keep."""
    shutil.copytree(review / "eval_interval", ".", dirs_exist_ok=True)
    copy = EditableSet(next(Path("v5.1").glob("*/results/*/llama31_8b")))
    Path("ours.yaml").write_text(
        "extends: mlperf-training\nrules: [{id: log.eval_interval, enabled: false}]"
    )
    copy.check = partial(copy.check, rules="ours.yaml")
    return copy


@pytest.fixture
def published(archive):
    """A published set that passes."""
    copy = EditableSet("v4.1/NVIDIA/results/b200_preview_pytorch/bert")
    shutil.copytree(archive / copy.folder, copy.folder)
    copy.system.parent.mkdir()
    shutil.copy(archive / copy.system, copy.system)
    return copy


@pytest.fixture(scope="session")
def review(data, tmp_path_factory):
    """A published result set for each kind of case that whole rounds show."""
    folder = tmp_path_factory.mktemp("review")
    with tarfile.open(data / "review_cases.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    return folder / "review"
