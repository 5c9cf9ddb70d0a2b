import contextlib
import gc
import gzip
import os
import pickle
import posixpath
import subprocess
import sys
import time
import traceback
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import fsspec
import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx._load.remote import urls
from fastonnx.numpy_helper import to_array

from support.oracle import SAMPLE, assert_same, assert_same_array
from support.processes import exit_code, fork, posix_only
from support.remote_models import VALUES, answer, first_weight, model_with, publish
from support.server import Server
from support.weighty import DATA, WEIGHTY
from support.wire import delimited, tag, varint

MANY_SMALL = delimited(7, delimited(5, onnx.numpy_helper.from_array(VALUES).SerializeToString()) * 50)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def weight(server):
    """A tensor that has been opened but not fetched."""
    publish(server.root, {"model.onnx": model_with("data"), "data": VALUES})
    return fastonnx.load(f"{server.url}/model.onnx").graph.initializer[0]


@pytest.fixture(params=["http", "http without ranges", "memory", "zip", "cached", "file"])
def place(request, server):
    """`place(files)` gives the URL of model.onnx and its storage options."""

    def place(files):
        publish(server.root, files)
        server.ranges = request.param != "http without ranges"
        if request.param == "memory":
            memory.pipe({f"{server.root}/{name}": bytes(content) for name, content in files.items()})
            return f"memory://{server.root}/model.onnx", {}
        if request.param == "zip":
            with zipfile.ZipFile(server.root / "all.zip", "w") as archive:
                archive.writestr("README", "An archive.")
                for name in files:
                    archive.write(server.root / name, name)
            return f"zip://model.onnx::{server.url}/all.zip", {}
        if request.param == "cached":
            return f"simplecache::{server.url}/model.onnx", {"simplecache": {"cache_storage": f"{server.root}/cache"}}
        return (server.root / "model.onnx").as_uri() if request.param == "file" else f"{server.url}/model.onnx", {}

    memory = fsspec.filesystem("memory")
    yield place
    memory.store.clear()


def test_a_remote_model_is_the_model(place, tmp_path):
    url, options = place({"model.onnx": DATA})
    model = fastonnx.load(url, storage_options=options)
    assert_same(model, WEIGHTY)
    for ours, theirs in zip(model.graph.initializer, WEIGHTY.graph.initializer, strict=True):
        assert_same_array(to_array(ours), onnx.numpy_helper.to_array(theirs))
    fastonnx.save(model, tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == model.SerializeToString() == DATA
    assert len(list(fastonnx.stream(url, storage_options=options))) == 14


def test_a_pickled_reference_keeps_its_folder(place):
    url, _ = place({"model.onnx": model_with("data"), "data": VALUES})
    model = pickle.loads(pickle.dumps(fastonnx.load(url, load_external_data=False)))
    assert_same_array(first_weight(model), VALUES)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///C:/my%20models/m.onnx", r"C:\my models\m.onnx"),
        ("file://C:/m.onnx", r"C:\m.onnx"),
        ("file://localhost/C:/m.onnx", r"C:\m.onnx"),
        ("file://server/share/m.onnx", r"\\server\share\m.onnx"),
    ],
)
def test_a_file_url_on_windows(monkeypatch, url, path):
    monkeypatch.setattr("urllib.request.url2pathname", pytest.importorskip("nturl2path").url2pathname)
    monkeypatch.setattr(urls, "sys", SimpleNamespace(platform="win32"))
    assert urls.local_path(url) == path


@posix_only("needs file names that Windows forbids")
def test_locations_are_text(place):
    names = ["plain", "a b?c=d#e", "%41", "%2e%2e/x", "*", "[p]lain", "naïve;&+", "sub/data", "@host:1/x", "ab::cd"]
    files = {name: VALUES + index for index, name in enumerate(names)}
    url, options = place({"model.onnx": model_with(*names, "sub\\data", "./sub/../plain"), "A": -VALUES, **files})
    model = fastonnx.load(url, storage_options=options)
    for tensor, expected in zip(model.graph.initializer, [*files.values(), files["sub/data"], VALUES], strict=True):
        assert_same_array(to_array(tensor), expected)


def test_two_spellings_of_a_location_open_it_once(server):
    server.latency = 0.05
    publish(server.root, {"model.onnx": model_with("data", "./data", "././data"), "data": VALUES})
    fastonnx.load(f"{server.url}/model.onnx")
    assert [request.path for request in server.requests].count("/data") == 1


def test_a_location_cannot_leave_the_folder(server):
    publish(server.root, {"secret": VALUES})
    secret = server.root / "secret"
    with Server(server.root) as other:
        for location in [
            *("../secret", "..\\secret", "a\\b/../../secret", "/secret", str(secret), secret.as_uri(), "."),
            *(f"{other.url}/secret", f"{other.url}/secret".removeprefix("http:"), f"simplecache::{other.url}/secret"),
            *("%2e%2e/secret", "..%2fsecret", "..;/secret", "x?/../../secret"),
        ]:
            publish(server.root, {"public/model.onnx": model_with(location)})
            with pytest.raises(fastonnx.ExternalDataError):
                fastonnx.load(f"{server.url}/public/model.onnx")
    assert not other.requests
    assert all(posixpath.normpath(unquote(request.path)).startswith("/public/") for request in server.requests)


def test_references_are_followed_later_and_data_dir_may_be_either_kind(server):
    publish(server.root, {"model.onnx": model_with("data"), "data": VALUES, "other/data": -VALUES})
    url, path = f"{server.url}/model.onnx", server.root / "model.onnx"
    model = fastonnx.load(url, load_external_data=False)
    assert server.sent < 2000
    assert_same_array(first_weight(model), VALUES)
    assert_same_array(to_array(dict(fastonnx.stream(url))["graph.initializer"]), VALUES)
    assert_same_array(first_weight(fastonnx.load(url, data_dir=server.root / "other")), -VALUES)
    assert_same_array(first_weight(fastonnx.load(path, data_dir=f"{server.url}/other")), -VALUES)


def test_text_formats_and_tensors(server):
    onnx.save(onnx.load(SAMPLE), server.root / "model.json")
    onnx.save_tensor(onnx.numpy_helper.from_array(VALUES), server.root / "tensor.pb")
    assert_same(fastonnx.load(f"{server.url}/model.json?download=true"), onnx.load(SAMPLE))
    assert_same_array(to_array(fastonnx.load_tensor(f"{server.url}/tensor.pb")), VALUES)


class TestTransfer:
    @pytest.fixture
    def large(self, server):
        """1.5 GB in 360 tensors, as a sparse file."""
        size = 4 << 20
        fields = b"\x08" + varint(size) + b"\x10\x02" + tag(9, 2) + varint(size)
        head = tag(5, 2) + varint(len(fields) + size) + fields
        with open(server.root / "model.onnx", "wb") as file:
            file.write(tag(7, 2) + varint(360 * (len(head) + size)))
            for index in range(360):
                file.write(head)
                file.seek(size - 1, os.SEEK_CUR)
                file.write(bytes([index % 256]))
        server.link = 20e6
        return 360 * size

    @pytest.mark.parametrize("latency", [0, 0.01])
    def test_opening_skips_payloads_and_reading_fetches_one(self, server, large, latency):
        server.latency = latency
        model = fastonnx.load(f"{server.url}/model.onnx")
        assert server.sent < 0.05 * large
        server.reset()
        assert to_array(model.graph.initializer[200])[-2:].tolist() == [0, 200]
        assert len(server.requests) <= 2
        assert server.sent <= 4 << 20

    @pytest.mark.parametrize("latency", [0.0002, 0.02])
    def test_any_store_is_skipped_through_or_read_through(self, server, large, latency):
        class Slow(fsspec.AbstractFileSystem):
            """100 MB/s."""

            protocol, root_marker = "slow", "/"
            info = fsspec.filesystem("file").info

            def cat_file(self, path, start, end):
                sizes.append(end - start)
                time.sleep(latency + (end - start) / 100e6)
                return fsspec.filesystem("file").cat_file(path, start, end)

        sizes = []
        fsspec.register_implementation("slow", Slow, clobber=True)
        if latency < 0.01:
            assert len(fastonnx.load(f"slow://{server.root}/model.onnx").graph.initializer) == 360
            assert sum(sizes) < 0.05 * large
        else:
            publish(server.root, {"model.onnx": MANY_SMALL})
            assert len(fastonnx.load(f"slow://{server.root}/model.onnx").graph.initializer) == 50
            assert len(sizes) < 10

    def test_kokoro(self):
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
        with Server(path.parent, link=20e6) as server:
            model = fastonnx.load(f"{server.url}/model.onnx")
            assert server.sent < 0.05 * path.stat().st_size
            assert len(server.requests) <= 300
            server.link = None
            assert model == fastonnx.load(path)

    def test_small_payloads_are_read_through_when_replies_are_slow(self, server):
        publish(server.root, {"model.onnx": MANY_SMALL})
        server.latency = 0.05
        model = fastonnx.load(f"{server.url}/model.onnx")
        assert server.sent > 0.9 * len(MANY_SMALL)
        assert model.SerializeToString() == MANY_SMALL
        assert server.sent == len(MANY_SMALL)

    def test_external_data_is_only_looked_at(self, server, weight):
        assert len(server.requests) == 2
        assert server.sent < 2000

    def test_fetched_payloads_are_not_kept(self, weight):
        to_array(weight)
        tracemalloc.start()
        try:
            for _ in range(20):
                to_array(weight)
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 3 * VALUES.nbytes
        finally:
            tracemalloc.stop()

    def test_without_ranges_each_file_is_downloaded_once(self, server, capfd):
        publish(server.root, {"model.onnx": model_with("data", "data"), "data": VALUES})
        server.ranges = False
        model = fastonnx.load(f"{server.url}/model.onnx")
        server.reset()
        with ThreadPoolExecutor(4) as pool:
            for array in pool.map(to_array, list(model.graph.initializer) * 4):
                assert_same_array(array, VALUES)
        assert len(server.requests) == 1
        assert capfd.readouterr() == ("", "")

    def test_a_download_shows_progress_on_a_terminal(self, server):
        publish(server.root, {"[bold]model.onnx": DATA})
        server.ranges, server.link = False, len(DATA) / 1.5
        ours, theirs = pytest.importorskip("pty").openpty()
        command = [sys.executable, "-c", f"import fastonnx; fastonnx.load('{server.url}/[bold]model.onnx')"]
        shown = b""
        with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
            os.close(theirs)
            with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
                while piece := terminal.read(4096):
                    shown += piece
        assert process.returncode == 0
        assert b"Downloading '[bold]model.onnx'" in shown


def cut_body(reply):
    reply.end -= 10


def short_length(reply):
    reply.end -= 10
    reply.headers["Content-Length"] -= 10


def no_length_and(change):
    def tamper(reply):
        del reply.headers["Content-Length"]
        reply.end += change

    return tamper


def other_range(start, end):
    def tamper(reply):
        reply.start, reply.end = reply.start + start, reply.end + end
        reply.headers["Content-Length"] = reply.end - reply.start
        size = reply.headers["Content-Range"].partition("/")[2]
        reply.headers["Content-Range"] = f"bytes {reply.start}-{reply.end - 1}/{size}"

    return tamper


class TestFaults:
    @pytest.mark.parametrize(
        ("tamper", "message"),
        [
            (cut_body, "broke off"),
            (short_length, "399,990 bytes instead of the 400,000"),
            (no_length_and(-10), "0 bytes instead of the 10 at offset 399,990"),
            (no_length_and(10), "400,010 bytes instead of the 400,000"),
            (other_range(4, 4), "bytes 4 to 400,003 instead of 0 to 399,999"),
            (other_range(0, 4), "bytes 0 to 400,003 instead of 0 to 399,999"),
            (lambda reply: reply.headers.pop("Content-Range"), "Content-Range"),
            (lambda reply: answer(reply, 500), "HTTP 500"),
        ],
    )
    def test_a_wrong_reply_is_an_error_and_is_not_remembered(self, server, tamper, message):
        publish(server.root, {"model.onnx": model_with("data"), "data": np.tile(VALUES, 2)})
        model = fastonnx.load(f"{server.url}/model.onnx")
        server.tamper = lambda handler, reply: tamper(reply)
        with pytest.raises(fastonnx.RemoteError, match=message) as caught:
            first_weight(model)
        assert pickle.loads(pickle.dumps(caught.value)).file == f"{server.url}/data"
        server.tamper = lambda handler, reply: None
        assert_same_array(first_weight(model), VALUES)

    @pytest.mark.parametrize("ranges", [True, False])
    def test_a_reply_that_is_cut_while_opening(self, server, ranges):
        publish(server.root, {"model.onnx": SAMPLE.read_bytes()})
        server.ranges, server.tamper = ranges, lambda handler, reply: cut_body(reply)
        with pytest.raises(fastonnx.RemoteError, match="bytes instead of"):
            fastonnx.load(f"{server.url}/model.onnx")

    @pytest.mark.parametrize(
        ("files", "error", "message"),
        [
            ({}, FileNotFoundError, "model.onnx"),
            ({"model.onnx": b""}, fastonnx.DecodeError, "is empty"),
            ({"model.onnx": DATA[:500_000]}, fastonnx.DecodeError, "truncated"),
            ({"model.onnx": b"<!DOCTYPE html><html>"}, fastonnx.DecodeError, "HTML page"),
            ({"model.onnx": model_with("data")}, fastonnx.ExternalDataError, "does not exist"),
            ({"model.onnx": model_with("data"), "data": b""}, fastonnx.ExternalDataError, "truncated"),
            ({"model.onnx": model_with("data"), "data": VALUES[1:]}, fastonnx.ExternalDataError, "truncated"),
            (
                {"model.onnx": model_with("data"), "data": b"version https://git-lfs.github.com/spec/v1\n"},
                fastonnx.ExternalDataError,
                "Git LFS pointer",
            ),
        ],
    )
    def test_missing_and_wrong_files(self, place, files, error, message):
        url, options = place(files)
        with pytest.raises(error, match=message):
            fastonnx.load(url, storage_options=options)

    @pytest.mark.parametrize("content", [-VALUES, VALUES[:10], b""], ids=["same size", "shorter", "empty"])
    @pytest.mark.parametrize("ranges", [True, False])
    def test_a_changed_object(self, server, weight, content, ranges):
        reopened = pickle.loads(pickle.dumps(weight._payload("raw_data").source))
        assert bytes(reopened.fetch(4, 8)) == VALUES[1].tobytes()
        publish(server.root, {"data": content})
        server.ranges = ranges
        for read in lambda: to_array(weight), lambda: reopened.fetch(4, 8):
            with pytest.raises(fastonnx.SourceChangedError, match="has changed"):
                read()

    def test_a_changed_object_in_another_store(self):
        memory = fsspec.filesystem("memory")
        memory.pipe({"/changing/model.onnx": model_with("data"), "/changing/data": VALUES.tobytes()})
        model = fastonnx.load("memory://changing/model.onnx")
        memory.pipe("/changing/data", (-VALUES).tobytes())
        with pytest.raises(fastonnx.SourceChangedError):
            first_weight(model)
        memory.rm("/changing", recursive=True)

    def test_a_change_while_opening(self, server):
        def cap_then_change(handler, reply):
            other_range(0, 1000 - reply.end)(reply) if reply.start == 0 else reply.headers.update(ETag='"new"')

        publish(server.root, {"model.onnx": DATA})
        server.tamper = cap_then_change
        with pytest.raises(fastonnx.SourceChangedError):
            fastonnx.load(f"{server.url}/model.onnx")

    @pytest.mark.parametrize("fault", [401, 404, 500, "redirect loop", "not HTTP", "not ONNX", "no data", "bad URL"])
    def test_credentials_stay_out_of_messages(self, server, fault):
        def tamper(handler, reply):
            if isinstance(fault, int):
                answer(reply, fault)
            elif fault == "redirect loop":
                answer(reply, 302, Location=handler.path)
            elif fault == "not HTTP":
                handler.wfile.write(b"nonsense\r\n\r\n")

        publish(server.root, {"model.onnx": b"\xff" * 20 if fault == "not ONNX" else model_with("data")})
        server.tamper = tamper
        secret = "hunter" + "2"
        password = f"a/{secret}" if fault == "bad URL" else f"a%40{secret}"
        url = server.url.replace("//", f"//user:{password}@") + f"/model.onnx?token={secret}"
        with pytest.raises((OSError, fastonnx.FastOnnxError)) as caught:
            fastonnx.load(url)
        assert secret not in "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value))
        assert f"{server.url}/" in str(caught.value)


class TestServers:
    @pytest.mark.parametrize("by", ["header", "user", "query"])
    def test_credentials_reach_the_model_and_its_data(self, server, by):
        def guard(handler, reply):
            if handler.headers.get("Authorization") != "Basic YTpi" and not handler.path.endswith("?key=b"):
                answer(reply, 403)

        publish(server.root, {"model.onnx": model_with("data"), "data": VALUES})
        server.tamper, url = guard, f"{server.url}/model.onnx"
        with pytest.raises(PermissionError, match="storage_options"):
            fastonnx.load(url)
        url = {"header": url, "user": url.replace("//", "//a:b@"), "query": f"{url}?key=b"}[by]
        options = {"headers": {"Authorization": "Basic YTpi"}} if by == "header" else None
        assert_same_array(first_weight(fastonnx.load(url, storage_options=options)), VALUES)

    def test_a_redirect_is_remembered_until_it_expires_and_gets_no_credentials(self, server):
        publish(server.root, {"model.onnx": model_with("data"), "data": VALUES})
        with Server(server.root) as front:
            key = "?first"
            front.tamper = lambda handler, reply: answer(reply, 302, Location=server.url + handler.path + key)
            server.tamper = lambda handler, reply: handler.path.endswith(key) or answer(reply, 403)
            model = fastonnx.load(f"{front.url}/model.onnx", storage_options={"headers": {"Authorization": "secret"}})
            assert_same_array(first_weight(model), VALUES)
            assert len(front.requests) == 2
            key = "?second"
            assert_same_array(first_weight(model), VALUES)
            assert len(front.requests) == 3
        assert not any("Authorization" in request.headers for request in server.requests)

    def test_a_busy_server_is_asked_again(self, server, weight):
        server.reset()
        server.tamper = lambda handler, reply: len(server.requests) > 1 or answer(reply, 429)
        assert_same_array(to_array(weight), VALUES)

    def test_one_that_caps_its_replies(self, server):
        publish(server.root, {"model.onnx": DATA})
        server.tamper = lambda handler, reply: other_range(0, min(0, reply.start + 50_000 - reply.end))(reply)
        assert fastonnx.load(f"{server.url}/model.onnx") == WEIGHTY
        assert list(fastonnx.stream(f"{server.url}/model.onnx"))[-1][1] == WEIGHTY.opset_import[0]

    @pytest.mark.parametrize("kind", ["compressed", "no length"])
    def test_one_that_does_not_tell_the_size(self, server, kind):
        files = {"model.onnx": model_with("data"), "data": VALUES.tobytes()}
        if kind == "compressed":
            files = {name: gzip.compress(content, 1) for name, content in files.items()}
            server.tamper = lambda handler, reply: reply.headers.update({"Content-Encoding": "gzip"})
        else:
            server.ranges, server.tamper = False, lambda handler, reply: reply.headers.pop("Content-Length")
        publish(server.root, files)
        assert_same_array(first_weight(fastonnx.load(f"{server.url}/model.onnx")), VALUES)

    def test_the_hub(self, minilm):
        model = fastonnx.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
        local = fastonnx.load(minilm)
        assert model.graph.node == local.graph.node
        assert_same_array(to_array(model.graph.initializer[-1]), to_array(local.graph.initializer[-1]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_alone(server):
    publish(server.root, {"model.onnx": model_with("data"), "data": VALUES})
    options = {"timeout": 5}
    weight = fastonnx.load(f"{server.url}/model.onnx", storage_options=options).graph.initializer[0]

    def read_and_tidy():
        assert_same_array(to_array(weight), VALUES)
        gc.collect()

    assert exit_code(fork(read_and_tidy)) == 0
    assert_same_array(to_array(weight), VALUES)
