import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES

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

    def check(self):
        return mlpack.check(self.organisation.parent)


def replace_in(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text("latin-1"))
    assert count, f"{path} has no {pattern}"
    path.write_text(text, "latin-1")


@pytest.fixture
def generated():
    """The passing fixture, without its traces."""
    shutil.copytree(FIXTURES / "passing/v5.0", "v5.0", ignore=shutil.ignore_patterns("traces"))
    return EditableSet("v5.0/example/results/generated/bert")


@pytest.fixture
def published(archive):
    """A published set that passes."""
    copy = EditableSet("v4.1/NVIDIA/results/b200_preview_pytorch/bert")
    shutil.copytree(archive / copy.folder, copy.folder)
    copy.system.parent.mkdir()
    shutil.copy(archive / copy.system, copy.system)
    return copy
