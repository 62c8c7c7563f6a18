import builtins
import http.server
import json
import os
import threading
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from helpers import documents, write_rows
from stored_files import json_lines

import mlpack
from mlpack import MlpackError
from mlpack.storage import reading, without_secrets


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://hush@host/a", "https://host/a"),
        ("https://me:hush@host:8080/a", "https://host:8080/a"),
        ("https://host/a?hush", "https://host/a"),
        ("https://host/a#hush", "https://host/a"),
        ("s3://key:hu/sh@bucket/a", "s3://bucket/a"),
        ("s3://key:hu@sh@bucket/a", "s3://bucket/a"),
        ("s3://bucket/a?any_name=hush", "s3://bucket/a"),
        ("zip://a::https://hush@host/a.zip", "zip://a::https://host/a.zip"),
        ("abfs://box:hush@account.dfs.core.windows.net/a", "abfs://account.dfs.core.windows.net/a"),
    ],
)
def test_a_url_that_holds_more_than_its_place_is_refused_and_not_shown(url, shown, bert):
    for command in (mlpack.plan, mlpack.audit, mlpack.check, partial(mlpack.pack, bert)):
        with pytest.raises(MlpackError, match="credentials") as refusal:
            command(url)
        assert refusal.value.path == shown


@pytest.mark.parametrize(
    "url",
    [
        "abfs://container@account.dfs.core.windows.net/a",
        "hf://datasets/team/name@refs/convert/parquet/a",
        "s3://bucket/lang=en/part-?.parquet",
        "s3://bucket/12:00/me@home",
        "http://127.0.0.1:8080/me@home",
        "http://[::1]:8080/a",
    ],
)
def test_a_place_survives(url):
    assert without_secrets(f"at {url} it") == f"at {url} it"


@pytest.fixture
def web():
    """Python's own server, which knows no ranges."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_on_the_web_that_changed_is_another_source(web):
    def publish(token):
        Path("rows.jsonl").write_text(json.dumps({"input_ids": [token]}))
        os.utime("rows.jsonl", (1, 1))
        return f"{web}/rows.jsonl"

    mlpack.pack(publish(1), "out")
    assert mlpack.pack(publish(1), "out").already_done
    with pytest.raises(MlpackError, match="source has changed"):
        mlpack.pack(publish(2), "out")


def test_the_web_is_read_by_file_folder_and_pattern(web, monkeypatch):
    monkeypatch.setattr(reading, "_SMALL_OBJECT_BYTES", 0)
    for number in range(2):
        write_rows(f"in/{number}.parquet", documents(3000, seed=number))
    for name, count in [
        ("in/0.parquet", 3000),
        ("in/", 6000),
        ("in", 6000),
        ("in/*.parquet", 6000),
    ]:
        assert mlpack.plan(f"{web}/{name}", "lpfhp").sequences == count
    with pytest.raises(MlpackError, match="no such file"):
        mlpack.plan(f"{web}/absent")


def test_a_head_is_read_once(monkeypatch):
    Path("rows.jsonl").write_bytes(json_lines(documents(20)))
    openings = Counter()

    def counted(name, *arguments):
        openings[str(name)] += 1
        return builtins.open(name, *arguments)

    monkeypatch.setattr(reading, "open", counted, raising=False)
    mlpack.pack("rows.jsonl", "out")
    assert openings["rows.jsonl"] == len(["its head", "its checksum", "its rows"])


def test_the_command_line_quotes_no_secret(cli, bert):
    url = "https://me:hush@127.0.0.1:1/a"
    for arguments in ([f" {url}"], [bert, url], [bert, "--scheduler", "tcp://me:hush@127.0.0.1:1"]):
        result = cli("pack", *arguments, "--json")
        assert (result.code, "hush" in result.out + result.err) == (2, False)
