"""From S3 to S3, against a real S3-compatible server on loopback."""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import FIXTURES, contents, read_rows, statuses
from stored_files import json_lines, parquet_bytes

import mlpack
from mlpack import MlpackError, storage
from mlpack.storage import snapshots, stores

pytestmark = pytest.mark.slow

SECRET = "dummy-secret-for-the-test"
SETTINGS = {"shards": 6, "algorithm": "lpfhp", "seed": 5}
# Dies, as by kill -9, once three files are uploaded.
KILLED_WHILE_UPLOADING = f"""
import os, sys, mlpack
from mlpack.storage import stores
real, done = stores.upload, []
def counted(*paths):
    if len(done) == 3:
        os.kill(os.getpid(), 9)
    done.append(real(*paths))
stores.upload = counted
mlpack.pack(*sys.argv[1:], memory="40MB", **{SETTINGS})
"""


@pytest.fixture(scope="module")
def endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        assert server.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


class Bucket:
    """Seen through boto3, which mlpack does not use."""

    def __init__(self):
        import boto3

        self.name = f"test-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}"
        self.client = boto3.client("s3")
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def put_folder(self, folder, prefix):
        for name, content in contents(folder).items():
            self.put(f"{prefix}/{name}", content)
        return f"{self.url}/{prefix}"

    def contents(self, prefix):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=f"{prefix}/")
        keys = [entry["Key"] for entry in listed.get("Contents", [])]
        bodies = {key: self.client.get_object(Bucket=self.name, Key=key)["Body"] for key in keys}
        return {key.removeprefix(f"{prefix}/"): body.read() for key, body in bodies.items()}


@pytest.fixture
def bucket(endpoint, monkeypatch):
    import s3fs

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    return Bucket()


def shards(files):
    """A manifest names its source, so it differs from place to place."""
    return {name: content for name, content in files.items() if name != "_manifest.json"}


def local_shards(source, **options):
    mlpack.pack(source, "local", **SETTINGS | options)
    return shards(contents("local"))


def test_from_store_to_store_is_as_on_a_disk(bucket, bert, cli):
    from mlpack.torch import PackedDataset

    source = bucket.put_folder(bert, "in")
    packed = f"{bucket.url}/out"
    result = cli("pack", source, "-o", packed, "--shards=6", "--algo=lpfhp", "--seed=5", "--json")
    assert result.json["files_read"][0] == {"name": "part-0.parquet", "rows": 1000}
    assert sorted(os.listdir()) in ([], [".cache"])
    assert not list(Path().rglob(".mlpack-work-*"))
    stored = bucket.contents("out")
    assert shards(stored) == local_shards(bert)
    assert SECRET.encode() not in stored["_manifest.json"]
    assert mlpack.pack(source, packed, **SETTINGS).already_done

    assert mlpack.audit(packed, source=f"{source}/*.parquet").verdict == "pass"
    assert PackedDataset(packed)[7]["input_ids"].tolist() == read_rows("local")[7]["input_ids"]
    for seed, suffix in enumerate(["parquet", "csv"]):
        trace = f"{bucket.url}/runs/run_{seed}.{suffix}"
        mlpack.write_order(packed, trace, ranks=2, packs_per_rank=4, seed=seed)
    report = mlpack.check(f"{bucket.url}/runs/run_*", packed=packed, source=source)
    assert report.verdict == "pass"
    assert statuses(report, "order.distinct") == statuses(report, "coverage.packs") == {"pass"}

    mlpack.unpack(packed, f"{bucket.url}/back")
    mlpack.unpack("local", "back")
    assert bucket.contents("back") == contents("back")


@pytest.mark.parametrize("loses_its_work", [False, True])
def test_an_upload_that_is_killed_goes_on(bucket, bert, monkeypatch, loses_its_work):
    source = bucket.put_folder(bert, "in")
    packed = f"{bucket.url}/out"
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_UPLOADING, source, packed])
    assert killed.returncode == -signal.SIGKILL
    assert "_manifest.json" not in bucket.contents("out")
    with pytest.raises(MlpackError, match="unfinished"):
        mlpack.audit(packed)

    bucket.put("out/part-00001.parquet", b"changed since")
    if loses_its_work:
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another machine").absolute()))
    sent = []
    real = stores.upload
    monkeypatch.setattr(stores, "upload", lambda *paths: sent.append(real(*paths)))
    mlpack.pack(source, packed, **SETTINGS)
    assert len(sent) == 4
    assert shards(bucket.contents("out")) == local_shards(bert)
    assert mlpack.audit(packed, source=source).verdict == "pass"


def test_overwrite_replaces_only_our_own_objects(bucket, bert):
    packed = f"{bucket.url}/out"
    mlpack.pack(bert, packed, shards=8)
    with pytest.raises(MlpackError, match="`overwrite=True`"):
        mlpack.pack(bert, packed, **SETTINGS)
    mlpack.pack(bert, packed, overwrite=True, **SETTINGS)
    assert shards(bucket.contents("out")) == local_shards(bert)
    bucket.put("out/notes.txt", b"mine")
    before = bucket.contents("out")
    with pytest.raises(MlpackError, match=r"notes\.txt"):
        mlpack.pack(bert, packed, overwrite=True)
    assert bucket.contents("out") == before


@pytest.mark.parametrize("format", ["nvidia", "graphcore", "habana"])
def test_the_vendors_formats_go_there_too(bucket, bert, format):
    packed = f"{bucket.url}/out"
    mlpack.pack(bert, packed, format=format, **SETTINGS)
    assert shards(bucket.contents("out")) == local_shards(bert, format=format)
    report = mlpack.audit(packed, source=bert)
    assert (report.verdict, statuses(report, "pack.ids")) == ("pass", {"pass"})


@pytest.mark.parametrize("name", ["wiki_512_tfrecord", "wiki_512_hdf5_varlen", "megatron"])
def test_real_files_are_read_from_a_store(bucket, data, name):
    mlpack.pack(bucket.put_folder(data / name, "in"), "out", **SETTINGS | {"shards": 1})
    assert shards(contents("out")) == local_shards(data / name, shards=1)


def test_a_recorded_run_is_read_from_a_store(bucket):
    run = FIXTURES / "stored_v1/recorded"
    stored = mlpack.check(bucket.put_folder(run, "run"), samples=24)
    local = mlpack.check(run, samples=24)
    assert [each.status for each in stored.findings] == [each.status for each in local.findings]


def test_an_object_that_changes_during_the_job_is_refused(bucket, bert):
    source = bucket.put_folder(bert, "in")

    def change(stage, done, total):
        if stage == "plan":
            bucket.put("in/part-0.parquet", (bert / "part-1.parquet").read_bytes())

    with pytest.raises(MlpackError, match="changed"):
        mlpack.pack(source, "out", progress=change)


def test_what_is_not_there_is_a_clear_error(bucket, bert, cli):
    for arguments in (
        ["pack", f"{bucket.url}/absent"],
        ["pack", bert, "-o", "s3://no-such-bucket-here/out"],
        ["audit", f"{bucket.url}/absent"],
        ["check", f"{bucket.url}/absent"],
    ):
        result = cli(*arguments)
        assert result.code == 2
        assert "no such" in result.err
    assert sorted(os.listdir()) in ([], [".cache"])


def test_no_credential_reaches_an_error(bucket, bert, cli):
    for url in (f"s3://dummy-key:{SECRET}@{bucket.name}/in", f"{bucket.url}/in?Signature=abc123"):
        for arguments in (["pack", url], ["pack", bert, "-o", url], ["check", url], ["audit", url]):
            result = cli(*arguments, "--json")
            assert "credentials" in json.loads(result.out)["error"]
            assert SECRET not in result.out + result.err
            assert "abc123" not in result.out + result.err


@pytest.mark.parametrize("flag", ["--html", "--rules", "--waivers"])
def test_what_must_be_local_is_never_taken_for_a_path(cli, flag):
    result = cli("check", FIXTURES / "passing", flag, "s3://bucket/file.yaml")
    assert (result.code, os.listdir()) == (2, [])
    assert "cannot be a URL" in result.err


def test_a_missing_driver_names_its_package(bert, monkeypatch):
    import fsspec

    def missing(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(fsspec, "get_filesystem_class", missing)
    with pytest.raises(MlpackError, match="Install the package gcsfs"):
        mlpack.pack(bert, "gs://bucket/out")


@pytest.mark.parametrize("key", ["/b.jsonl", "x//b.jsonl", "x/./b.jsonl", "sub"])
def test_an_object_that_no_path_reaches_is_refused(bucket, key):
    for name in ("a.jsonl", "sub/c.jsonl", key):
        bucket.put(f"in/{name}", b'{"input_ids": [1]}\n')
    for data in ("in", "in/**"):
        with pytest.raises(MlpackError) as refusal:
            mlpack.plan(f"{bucket.url}/{data}")
        assert refusal.value.path == f"{bucket.url}/in/{key}"
    assert mlpack.plan(f"{bucket.url}/in/a*").to_dict()["sequences"] == 1


def test_marks_of_folders_are_no_files(bucket):
    for mark in ("in", "in/", "in/a_$folder$", "in/b", "in/c/"):
        bucket.put(mark, b"")
    for number, folder in enumerate("abc"):
        bucket.put(f"in/{folder}/rows.jsonl", json.dumps({"input_ids": [number]}).encode())
    for data in ("in", "in/*"):
        assert mlpack.pack(f"{bucket.url}/{data}", "out", overwrite=True).sequences == 3


@pytest.fixture
def requests(monkeypatch):
    """Each call to the store as its name and its arguments. `refuse` may raise in its place."""
    from aiobotocore.client import AioBaseClient

    class Requests(list):
        def refuse(self, name, arguments):
            pass

    seen = Requests()
    real = AioBaseClient._make_api_call

    async def counted(client, name, arguments):
        seen.append((name, arguments))
        seen.refuse(name, arguments)
        return await real(client, name, arguments)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", counted)
    return seen


@pytest.mark.parametrize("remembers_content", [True, False])
@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "parquet"])
def test_a_small_object_takes_at_most_three_requests(
    bucket, requests, suffix, remembers_content, monkeypatch
):
    for number in range(60):
        rows = [{"input_ids": [number, 7]}]
        forms = {"jsonl": json_lines(rows), "parquet": parquet_bytes(pa.Table.from_pylist(rows))}
        bucket.put(f"in/{number}.{suffix}", forms.get(suffix) or gzip.compress(forms["jsonl"]))
    if not remembers_content:  # as when there are far more
        monkeypatch.setattr(snapshots, "_MAX_CONTENT_BYTES", 20 * len(forms[suffix.split(".")[0]]))

    assert mlpack.pack(f"{bucket.url}/in", "out").sequences == 60
    by_key = Counter(arguments["Key"] for _, arguments in requests if "Key" in arguments)
    assert max(count for key, count in by_key.items() if key != "in") <= (
        1 if remembers_content else 3
    )
    assert len(requests) <= 60 * (1 if remembers_content else 3) + 8
    listed = [arguments.get("Prefix") for _, arguments in requests if "MaxKeys" not in arguments]
    assert listed.count("in/") == 2  # the second time, to see that nothing has changed


def denial():
    from botocore.exceptions import ClientError

    return ClientError({"Error": {"Code": "AccessDenied", "Message": "Access Denied"}}, "any")


def test_a_role_limited_to_its_prefixes_can_do_all(bucket, bert, requests):
    source = bucket.put_folder(bert, "team/in")

    def only_own_prefixes(name, arguments):
        if not arguments.get("Key", arguments.get("Prefix", "")).startswith(
            ("team/in/", "team/out/")
        ):
            raise denial()

    requests.refuse = only_own_prefixes
    for seed in (4, 5):
        mlpack.pack(source, f"{bucket.url}/team/out", overwrite=True, **SETTINGS | {"seed": seed})
    assert mlpack.audit(f"{bucket.url}/team/out", source=source).verdict == "pass"
    assert shards(bucket.contents("team/out")) == local_shards(bert)
    for arguments in ([f"{bucket.url}/other", "out"], [source, f"{bucket.url}/other"]):
        with pytest.raises(MlpackError, match="Access Denied"):
            mlpack.pack(*arguments)


def test_a_network_error_costs_no_finished_scan(bucket, bert, requests, monkeypatch):
    monkeypatch.setattr(snapshots, "_MAX_CONTENT_BYTES", 0)
    source = bucket.put_folder(bert, "in")
    states = []

    def drop_the_last(name, arguments):
        if states and arguments.get("Key") == "in/part-2.parquet":
            raise RuntimeError(f"cannot reach https://host/key?Signature={SECRET}, with {SECRET}")

    requests.refuse = drop_the_last
    with pytest.raises(MlpackError, match="the store cannot be used") as failure:
        mlpack.pack(source, "out", progress=lambda *state: states.append(state), **SETTINGS)
    assert SECRET not in str(failure.value)
    del requests.refuse
    states.clear()
    mlpack.pack(source, "out", progress=lambda *state: states.append(state), **SETTINGS)
    assert states[0] == ("scan", 0, (bert / "part-2.parquet").stat().st_size)
    assert shards(contents("out")) == local_shards(bert)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("stage", ["plan", "upload"])
def test_of_two_jobs_on_one_output_only_one_succeeds(bucket, bert, stage, overwrite):
    packed = f"{bucket.url}/out"
    settings = {"shards": 6, "algorithm": "lpfhp", "overwrite": overwrite, "memory": "40MB"}
    winners = []

    def second_job(name, done, total):
        if name == stage and done and not winners:
            winners.append(mlpack.pack(bert, packed, spill_dir="second", **settings))

    with pytest.raises(MlpackError, match="another job"):
        mlpack.pack(bert, packed, spill_dir="first", progress=second_job, **settings)
    assert shards(bucket.contents("out")) == local_shards(bert, seed=winners[0].seed)
    assert mlpack.audit(packed, source=bert).verdict == "pass"


def test_a_large_upload_goes_in_small_parts(bucket, requests):
    content = os.urandom(20 << 20)
    Path("large").write_bytes(content)
    storage.deliver(Path("large"), storage.locate(f"{bucket.url}/out/large"))
    sizes = [
        len(arguments["Body"].getvalue()) for name, arguments in requests if name == "UploadPart"
    ]
    assert sizes == [8 << 20, 8 << 20, 4 << 20]
    with storage.open_input(f"{bucket.url}/out/large") as file:
        for start, size in [(0, 10), (len(content) - 99, 200), (65_000, 9 << 20), (3, 70_000)]:
            file.seek(start)
            assert file.read(size) == content[start : start + size]


@pytest.mark.parametrize("url", ["hf://datasets/no-one/packs", "https://127.0.0.1:1/packs"])
def test_a_store_that_cannot_be_written_is_refused_before_any_request(bert, url):
    with pytest.raises(MlpackError, match="only reads from"):
        mlpack.pack(bert, url, format="habana")


@pytest.mark.parametrize("held", ["remove", "upload"])
def test_a_request_of_the_loser_that_comes_late_spoils_nothing(bucket, bert, held, monkeypatch):
    packed = f"{bucket.url}/out"
    mlpack.pack(bert, packed, algorithm="lpfhp")
    real = getattr(stores, held)

    def late(*arguments):
        if str(arguments[held == "upload"]).endswith(("_manifest.json", "part-00007.parquet")):
            monkeypatch.setattr(stores, held, real)
            mlpack.pack(bert, packed, overwrite=True, spill_dir="second", **SETTINGS)
        real(*arguments)

    monkeypatch.setattr(stores, held, late)
    with pytest.raises(MlpackError, match="another job"):
        mlpack.pack(bert, packed, overwrite=True, shards=8, algorithm="lpfhp", memory="40MB")
    assert shards(bucket.contents("out")) == local_shards(bert)
    assert mlpack.audit(packed, source=bert).verdict == "pass"
