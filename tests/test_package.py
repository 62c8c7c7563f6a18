"""What `import mlpack` offers, what it costs, and what the wheel holds."""

import ast
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from helpers import ROOT

import mlpack


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def modules_after(statement):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    return set(python(f"{listing}; {statement}").stderr.split())


def test_help_imports_nothing_heavy():
    loaded = modules_after("from mlpack.cli.main import main; main(['--help'])")
    assert "typer" in loaded
    assert not loaded & {"jinja2", "numba", "numpy", "pyarrow", "scipy"}


def test_the_recorder_needs_only_numpy():
    loaded = modules_after("from mlpack import TraceRecorder, sequence_expand, trace")
    assert "numpy" in loaded
    assert not loaded & {"numba", "pyarrow"}


@pytest.mark.slow
def test_torch_stays_optional():
    loaded = modules_after("from mlpack import *")
    assert "mlpack.training" in loaded
    assert "torch" not in loaded


def test_no_class_name_stands_twice():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "mlpack").rglob("*.py"))
    names = Counter(
        node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_type_checkers_see_the_names_that_load_lazily():
    source = ast.parse(Path(mlpack.__file__).read_text())
    (for_type_checkers,) = [node for node in source.body if isinstance(node, ast.If)]
    homes = {
        alias.name: statement.module.removeprefix("mlpack.")
        for statement in for_type_checkers.body
        for alias in statement.names
    }
    assert homes == mlpack._HOMES


@pytest.mark.slow
def test_the_wheel_finds_its_rule_files_and_templates(monkeypatch):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory="dist", versions=["standard"])
    zipfile.ZipFile(wheel).extractall("site")
    monkeypatch.setenv("PYTHONPATH", "site")
    printed = python(
        "import mlpack\n"
        "mlpack.write_report(mlpack.Report([], []), 'report.html', 'html')\n"
        "print(mlpack.__file__, len(mlpack.load_rules().rules))"
    )
    path, rules = printed.stdout.split()
    assert Path(path).parent == Path("site/mlpack").absolute()
    assert int(rules) == len(mlpack.load_rules().rules)
    assert "<h1>Pass</h1>" in Path("report.html").read_text()
