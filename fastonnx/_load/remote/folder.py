"""The data files beside a remote model."""

from __future__ import annotations

import os
import posixpath
from contextlib import suppress
from threading import Lock

from fastonnx._core.kernels.external_entries import Reference, failure
from fastonnx._core.storage.source import Source
from fastonnx._load.remote.objects import RemoteObject
from fastonnx._load.remote.opening import open_cached
from fastonnx._load.remote.protocols import caches_files, resolve
from fastonnx._load.remote.source import RemoteSource
from fastonnx._load.remote.spool import Spool
from fastonnx._load.remote.store import CONNECTIONS, Address, NotCached, Version
from fastonnx._load.remote.urls import shown
from fastonnx._load.remote.workers import run_all
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.folders import check_syntax
from fastonnx._tensor.paths import spellings
from fastonnx._tensor.references import by_location
from fastonnx.errors import FastOnnxError

_HEAD = 1024  # holds a Git LFS pointer


class RemoteFolder:
    """The folder that holds a URL, or that the URL is. A location leads nowhere else."""

    def __init__(self, address: Address, mmap: bool = True) -> None:
        self.path = address.folder
        self.has_secrets = bool(address.options) or shown(address.url) != address.url
        self.versions: dict[str, tuple[int, str | None]] = {}  # by name: each file's size and stamp when first seen
        self._address, self._mmap = address, mmap
        self._spool = Spool()
        self._files: dict[str, Source] = {}
        self._opening: dict[tuple[int, str], Lock] = {}
        self._noted: set[str] = set()

    def open_ahead(self, tensors: list[TensorProto]) -> None:
        """Some models have a file for each tensor: wait for their round trips together."""
        users = {Reference(tensor).location: tensor for tensor in reversed(tensors)}
        width = 1 if caches_files(self._address) else CONNECTIONS  # threads would undo each other's notes in a cache
        run_all(lambda user: self.open(*user), reversed(users.items()), width)

    def note_versions(self, tensors: list[TensorProto]) -> None:
        """Look at the files of references that are not followed yet, so that a later change is seen."""

        def look(location: str) -> None:
            with suppress(OSError, FastOnnxError):  # it is reported when the file is needed
                self.open(location, new[location])

        if not caches_files(self._address):  # a look would be a download
            new = {name: users[0] for name, users in by_location(tensors).items() if name not in self._noted}
            self._noted.update(new)
            run_all(look, new, CONNECTIONS)

    def open(self, location: str, tensor: TensorProto) -> Source:
        check_syntax(location, tensor)
        names = [name for name in map(posixpath.normpath, spellings(location)) if not _escapes(name)]
        if not names:
            problem = f"has the external data location {location!r}, which names no file in the model's folder."
            raise failure(tensor, problem, "external-data-location-invalid")
        for name in names:
            address = self._address._replace(location=name)
            try:
                with self._opening.setdefault((os.getpid(), name), Lock()):
                    if name not in self._files:
                        self._files[name] = self._open_file(address)
                return self._files[name]
            except NotCached as error:
                cause = f". {error.strerror}."
            except FileNotFoundError:
                cause = ", which does not exist. Put it beside the model, or pass its folder as data_dir=."
        problem = f"needs the data file {address.name!r}{cause}"
        raise failure(tensor, problem, "external-data-file-missing", file=address.name)

    def _open_file(self, address: Address) -> Source:
        address, path = resolve(address)
        if path is not None:
            return open_cached(address, path, self._mmap)
        known = self.versions.get(address.location)
        remote = RemoteObject(address, Version(*known) if known else None, self._spool)
        head = remote.head(_HEAD)
        remote.store.confirm()
        self.versions[address.location] = remote.size, remote.stamp
        return RemoteSource.opened(remote, head, (len(head), remote.size))


def _escapes(name: str) -> bool:
    """With mixed separators, normalising one kind can leave a `..` that the syntax check saw cancelled."""
    return name == "." or ".." in name.replace("\\", "/").split("/")
