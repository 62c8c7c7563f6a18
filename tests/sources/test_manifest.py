import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import FIXTURES

import mlpack
from mlpack import MlpackError
from mlpack.sources.manifest import read_manifest
from mlpack.sources.options import PackOptions
from mlpack.sources.stored_json import FLAG, from_json, stored_as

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
    @dataclass(frozen=True, kw_only=True)
    class LaterOptions(PackOptions):
        novel: bool = stored_as("novel", FLAG, False)

    settings = json.loads((STORED / "parquet/_manifest.json").read_text())["settings"]
    earlier = from_json(LaterOptions, settings)
    assert LaterOptions(max_length=32).first_difference(earlier, earlier) is None
    assert LaterOptions(max_length=32, novel=True).first_difference(earlier, earlier) == "novel"


def test_an_output_that_lacks_a_setting_is_still_done():
    edited_copy(lambda document: document["settings"].pop("effort"))
    assert mlpack.pack(STORED / "source.parquet", "out", max_length=32).already_done
    with pytest.raises(MlpackError, match="`effort` was 1"):
        mlpack.pack(STORED / "source.parquet", "out", max_length=32, effort=2)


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
