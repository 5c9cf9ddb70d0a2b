"""HTTP as the last link of an fsspec chain, such as `filecache::https://...`, read as every other HTTP URL is."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping
from typing import Any

import fsspec  # type: ignore[import-untyped]

from fastonnx._core.storage.source import Payload
from fastonnx._load.remote import transfers
from fastonnx._load.remote.client import unknown_options
from fastonnx._load.remote.in_order import fetched
from fastonnx._load.remote.objects import RemoteObject
from fastonnx._load.remote.source import RemoteSource
from fastonnx._load.remote.store import Address

_PROTOCOL = "fastonnx-http"
_LAST_LINK = re.compile(r"::(?=(https?)://(?!.*::[\w+.-]+://))", re.DOTALL)


def rerouted(url: str, options: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """A chain that ends in HttpFiles instead of fsspec's HTTP, unless it has options that only that one knows."""
    link = _LAST_LINK.search(url)
    if link is None or unknown_options(options.get(link[1], {})):
        return url, options
    others = {name: value for name, value in options.items() if name != link[1]}
    chain = f"{url[: link.end()]}{_PROTOCOL}://{url[link.end() :]}"
    return chain, {**others, _PROTOCOL: {"options": options.get(link[1], {})}}


class HttpFiles(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Paths are URLs."""

    protocol, cachable = _PROTOCOL, False

    def __init__(self, options: Mapping[str, Any], **others: Any) -> None:
        super().__init__(**others)
        self._options = options
        self._pinned: dict[str, RemoteObject] | None = None

    def pinned(self) -> HttpFiles:
        """A file system in which each URL stays the version that it was first seen in."""
        files = HttpFiles(self._options)
        files._pinned = {}
        return files

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix(f"{_PROTOCOL}://")

    def _object(self, path: str) -> RemoteObject:
        remotes, url = {} if self._pinned is None else self._pinned, self._strip_protocol(path)
        if url not in remotes:
            remote = RemoteObject(Address(url, self._options))
            remote.head(1)
            remotes[url] = remote
        return remotes[url]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        remote = self._object(path)
        return {"name": path, "type": "file", "size": remote.size, "ETag": remote.stamp}

    def exists(self, path: str, **_: Any) -> bool:
        return True  # reading it says what is wrong, where False would turn every failure into "no such file"

    def _open(self, path: str, mode: str = "rb", **options: Any) -> _File:
        remote = self._object(path)
        known = {name: options[name] for name in ("block_size", "cache_type", "cache_options") if options.get(name)}
        return _File(remote, self, path, size=remote.size, **known)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        remote = self._object(path)
        return _read(remote, *slice(start, end).indices(remote.size)[:2])

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        """The file appears whole or not at all, since a cache trusts whatever it finds."""
        remote = self._object(rpath)
        whole = Payload(RemoteSource.opened(remote, b"", (0, remote.size)))
        with tempfile.TemporaryDirectory(dir=os.path.dirname(lpath)) as folder:
            with open(partial := os.path.join(folder, "download"), "wb") as file:
                file.writelines(fetched([whole]))
            os.replace(partial, lpath)


class _File(fsspec.spec.AbstractBufferedFile):  # type: ignore[misc]
    def __init__(self, remote: RemoteObject, *arguments: Any, **options: Any) -> None:
        self._remote = remote
        super().__init__(*arguments, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return _read(self._remote, start, min(end, self.size))


def _read(remote: RemoteObject, start: int, end: int) -> bytes:
    content = bytearray(max(end - start, 0))
    transfers.read_into({remote: [(start, memoryview(content))]})
    return bytes(content)


fsspec.register_implementation(_PROTOCOL, HttpFiles, clobber=True)
