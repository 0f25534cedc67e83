"""Files behave alike on S3 (SeaweedFS), Azure (Azurite) and a stand-in for Google Cloud Storage."""

import hashlib
import itertools
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nli_dist.io import bucket
from nli_dist.io.storage import Location

pytestmark = pytest.mark.slow

ODD_NAMES = ["a b+c", "100%", "%41%2F", "run#3", "what?", "a&b=c", "naïve/文", "[x]*{y}~"]
PART = 5 * 2**20  # S3 allows no smaller parts.
LARGE = random.Random(0).randbytes(2 * PART + 1000)
only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(bucket, "PART_BYTES", PART)


def test_files_and_folders_behave_as_on_disk(store, tmp_path):
    contents = {name: name.encode() for name in [*ODD_NAMES, "deep/er/file", "deep-x"]} | {"deep/empty": b""}
    for root in (Location.of(tmp_path / "disk"), store):
        first, copy, moved = root / "first", root / "first-copy", root / "moved"
        assert not first.exists() and first.children() == first.children(recursive=True) == []
        for name, content in contents.items():
            (first / name).write(pa.py_buffer(content))
        assert first.sizes() == {name: len(content) for name, content in contents.items()}
        assert (first / "deep").children() == [first / "deep/empty", first / "deep/er"]
        assert (first / "deep").is_folder() and not (first / "dee").exists()
        info = (first / "deep/empty").info()
        assert info.is_file and info.size == 0 and info.mtime_ns > 1.7e18

        first.copy_to(copy)
        copy.move_to(moved)
        (first / "100%").copy_to(root / "single")
        (first / "deep/er/file").delete()
        first.delete()
        first.delete()
        assert root.children() == [moved, root / "single"] and (root / "single").read() == b"100%"
        assert {name: (moved / name).read() for name in moved.sizes()} == contents
        with moved.on_disk() as path:
            assert (path / "naïve/文").read_text() == "naïve/文" and (path / "deep/empty").is_file()
        (root / "single").delete()
        for use in (Location.read, Location.open, Location.sha256):
            with pytest.raises(FileNotFoundError):
                use(root / "single")
    assert store.bucket.is_folder() and store in store.bucket.children()
    with pytest.raises(OSError, match="whole bucket"):
        store.bucket.delete()


def test_a_missing_bucket_holds_nothing(s3):
    missing = Location("s3://missing/a")
    assert not missing.exists() and not missing.bucket.exists() and missing.children() == []


def test_a_conditional_write_needs_the_latest_version(store):
    file = store / "file"
    assert file.write_if(b"one", None) and not file.write_if(b"two", None)
    content, version = file.read_version()
    assert content == b"one" and file.write_if(b"three", version) and not file.write_if(b"four", version)
    assert file.read() == b"three"


def test_a_file_that_is_being_replaced_is_read_whole(store, store_proxy):
    store_proxy.delay = 0.01
    file, versions = store / "file.json", [{"text": "x" * size} for size in (10, 500, 60)]
    file.write_json(versions[0])
    with ThreadPoolExecutor(1) as pool:
        writing, reads = pool.submit(lambda: [file.write_json(version) for version in versions * 8]), []
        while not writing.done():
            reads.append(file.read_json())
        writing.result()
    assert all(read in versions for read in reads) and len({str(read) for read in reads}) > 1


def test_a_large_file_travels_in_a_few_requests_and_never_as_a_mix_of_versions(store, store_proxy):
    file, newer = store / "large", [LARGE[::-1]]
    file.write(LARGE)
    store_proxy.requests.clear()
    assert file.sha256() == hashlib.sha256(LARGE).hexdigest() and len(store_proxy.requests) == 4

    def replace_midway(request):
        if request.headers.get("Range", "").startswith(f"bytes={PART}-") and newer:
            file.write(newer.pop())

    with file.open() as stream:
        store_proxy.rule = replace_midway
        assert file.read() == LARGE[::-1]
        with pytest.raises(OSError, match="was replaced"):
            stream.read(1)


def test_an_interrupted_write_leaves_the_old_file_or_none(store, monkeypatch):
    def cut_short(file):
        yield from (LARGE, LARGE)
        raise KeyboardInterrupt

    (store / "old").write(b"whole")
    monkeypatch.setattr("nli_dist.io.storage._parts_of", cut_short)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), (store / name).writer() as stream:
            stream.write(b"a part")
            raise KeyboardInterrupt
        with pytest.raises(KeyboardInterrupt):
            (store / name).write(LARGE)
    assert (store / "old").read() == b"whole" and store.children() == [store / "old"]


def test_every_operation_outlasts_503s_and_cut_connections(store, store_proxy):
    assert not store.exists()
    store_proxy.faults = 0.15
    for number in range(6):
        content = bytes([number]) * 50_000 if number else LARGE
        file, moved = store / f"a/{number}", store / f"b/{number}"
        file.write(content)
        assert file.read() == content and (store / "a").children() == [file]
        file.move_to(moved)
        with moved.open() as stream:
            assert stream.read_at(100, 49_000) == content[49_000:49_100]
    (store / "b").delete()
    assert store.children(recursive=True) == [] and set(store_proxy.injected) == {"503", "cut", "cut midway"}


@pytest.mark.parametrize("fault", ["cut", "cut midway"])
def test_an_upload_outlasts_the_loss_of_its_last_answer(store, store_proxy, fault):
    faults = [fault]
    store_proxy.rule = lambda request: (
        faults.pop() if faults and request.body.endswith((b"Upload>", b"List>")) else None
    )
    (store / "large").write(LARGE)
    assert not faults and (store / "large").read() == LARGE


def test_a_file_too_large_for_the_store_to_copy_is_moved(store, store_proxy, monkeypatch):
    copied = []

    def refuse_large_copies(request):
        if sources := [value for name, value in request.headers.items() if name.lower().endswith("-copy-source")]:
            copied.append(sources[0][-5:])
            return (400, b"<Error><Code>InvalidRequest</Code></Error>") if copied[-1] == "large" else None

    store_proxy.rule = refuse_large_copies
    monkeypatch.setattr(bucket, "MAX_COPY_BYTES", PART)
    (store / "a/large").write(LARGE)
    (store / "a/small").write(b"small")
    (store / "a").move_to(store / "b")
    assert (store / "b/large").read() == LARGE and (store / "b/small").read() == b"small"
    assert not (store / "a").exists() and copied == ([] if store.scheme == "az" else ["small"])


def test_a_folder_is_copied_between_stores_without_holding_a_file_in_memory(
    s3, azure_environment, tmp_path, monkeypatch
):
    for name, value in azure_environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(bucket, "_AT_ONCE", 1)
    places = [Location.of(tmp_path / "a"), s3, Location(f"az://{s3.path}"), Location.of(tmp_path / "b")]
    (places[0] / "file").write(LARGE * 6)
    assert not (places[1].exists() or places[2].exists())
    tracemalloc.start()
    try:
        for source, target in itertools.pairwise(places):
            source.copy_to(target)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (places[-1] / "file").read() == LARGE * 6 and peak < 4 * len(LARGE)


@only_s3
def test_what_other_programs_stored_is_read_listed_and_deleted(store, store_proxy):
    """Arrow, which earlier releases used, leaves an empty object `FOLDER/` in place of a folder's last file."""
    client, prefix = boto3.Session().client("s3"), store.name
    markers = [f"{prefix}/", f"{prefix}/odd/", f"{prefix}/all gone%/"]
    for key in markers:
        client.put_object(Bucket="nli", Key=key, Body=b"")
    for name in ODD_NAMES:
        client.put_object(Bucket="nli", Key=f"{prefix}/odd/{name}", Body=name.encode())
    assert store.children() == [store / "all gone%", store / "odd"] and (store / "all gone%").is_folder()
    assert (store / "all gone%").children() == []
    assert [file.read().decode() for file in store.children(recursive=True)] == sorted(ODD_NAMES)
    store.delete()
    assert not store.exists() and client.list_objects_v2(Bucket="nli", Prefix=prefix)["KeyCount"] == 0
    assert f"/nli/{prefix}/all%20gone%25/" in [path for method, path, _ in store_proxy.requests if method == "DELETE"]


@only_s3
def test_parquet_is_read_in_a_few_requests_and_the_process_ends_cleanly(store, store_proxy):
    texts = [LARGE[start : start + 250].hex() for start in range(0, 3_000_000, 250)]
    table = pa.table({"premise": texts, "hypothesis": ["It is."] * len(texts), "label": ["neutral"] * len(texts)})
    with (store / "rows.parquet").writer() as file:
        pq.write_table(table, file, row_group_size=50, compression="none")
    store_proxy.requests.clear()
    with (store / "rows.parquet").open() as stream:
        parquet = pq.ParquetFile(stream, pre_buffer=False)
        assert pa.Table.from_batches(parquet.iter_batches(50, use_threads=False)).equals(table)
    assert parquet.num_row_groups == 240 and len(store_proxy.requests) <= 5

    store_proxy.delay = 0.1  # The process stops reading while Arrow's threads are still fetching ahead.
    program = f"""
import pyarrow.parquet as pq
from nli_dist.io.storage import Location
with Location("{store}/rows.parquet").open() as stream:
    print(len(next(pq.ParquetFile(stream, pre_buffer=True).iter_batches(50))))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "50\n", "")
