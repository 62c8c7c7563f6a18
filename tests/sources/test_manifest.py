import json
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES

import mlpack
from mlpack import MlpackError
from mlpack.sources.manifest import read_manifest

STORED = FIXTURES / "stored_v1"


def edited_copy(edit):
    shutil.copytree(STORED / "parquet", "out")
    path = Path("out/_manifest.json")
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("name", ["parquet", "graphcore", "chats", "lengths"])
def test_a_released_manifest_keeps_every_value_when_written_again(name):
    released = json.loads((STORED / name / "_manifest.json").read_text())
    again = json.loads(read_manifest(STORED / name).render())
    assert again.pop("settings").items() >= released.pop("settings").items()
    del released["manifest_sha256"]
    assert again.items() >= released.items()


def test_an_option_added_later_differs_only_when_it_is_used():
    shutil.copytree(STORED / "parquet", "out")
    assert "not_packed" not in Path("out/_manifest.json").read_text()
    assert mlpack.pack(STORED / "source.parquet", "out", max_length=32).already_done
    with pytest.raises(MlpackError, match="`not_packed` was False"):
        mlpack.pack(STORED / "source.parquet", "out", max_length=32, not_packed=True)


def test_an_output_whose_manifest_was_edited_is_not_done():
    edited_copy(lambda document: document.update(sequences=7))
    with pytest.raises(MlpackError, match="its manifest was changed"):
        mlpack.pack(STORED / "source.parquet", "out", max_length=32)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda document: document.pop("packs"), "'packs' is a required"),
        (lambda document: document.update(dropped_empty="x"), r"\$\.dropped_empty"),
        (lambda document: document["settings"].update(per_token=3), r"\$\.settings\.per_token"),
        (lambda document: document.update(format_version=99), "Upgrade mlpack"),
    ],
)
def test_a_damaged_manifest_names_the_key(edit, expected):
    edited_copy(edit)
    with pytest.raises(MlpackError, match=expected):
        mlpack.unpack("out", "back")
