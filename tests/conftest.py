import json
import os
import tarfile
from dataclasses import dataclass

import pytest
from helpers import DATA, ROOT, bert_rows, write_rows
from hypothesis import HealthCheck, settings

import mlpack
from mlpack.cli.main import main

# Each test gets a cache of its own, but tokenizers from the Hub are downloaded only once.
_USERS_CACHE = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
os.environ.setdefault("HF_HOME", os.path.join(_USERS_CACHE, "huggingface"))

# Several workers with a pool of threads each would wait on each other, ten times as long.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _private_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    )
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.delenv("MLPACK_DEBUG", raising=False)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the real inputs are not in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def archive(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(data / "submissions.tar.xz") as tar:
        tar.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    return folder / "submissions"


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """Three files of generated BERT examples. Tests only read them."""
    folder = tmp_path_factory.mktemp("bert")
    for part in range(3):
        write_rows(folder / f"part-{part}.parquet", bert_rows(1000, seed=part))
    return folder


@pytest.fixture(scope="session")
def packed(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "packed"
    mlpack.pack(bert, folder, seed=1, shards=3)
    return folder


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        result = Result(stop.value.code, *capsys.readouterr())
        assert "MLPACK_DEBUG" not in result.err
        return result

    return run
