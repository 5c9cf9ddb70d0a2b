"""Opening the data files of a model."""

from __future__ import annotations

import os
from typing import Protocol

from fastonnx._core.kernels.external_entries import failure
from fastonnx._core.storage.file_source import OPEN_FLAGS
from fastonnx._core.storage.source import Payload, Source
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.open_files import open_file
from fastonnx._tensor.paths import permitted_path, spellings, syntax_problem

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
IS_LFS_POINTER = "It is a Git LFS pointer, not the file itself: run `git lfs pull`, or download the real file."
_INVALID = "external-data-location-invalid"
_MAX_LFS_POINTER = 1024


class Folder(Protocol):
    """Where locations lead."""

    path: str
    has_secrets: bool  # `path` alone does not lead there, since it leaves out credentials

    def open(self, location: str, tensor: TensorProto) -> Source:
        """The whole file. Errors name the tensor."""


def check_syntax(location: str, tensor: TensorProto) -> None:
    if problem := syntax_problem(location):
        raise failure(tensor, f"has the external data location {location!r}, which {problem}.", _INVALID)


def absolute(path: str) -> str:
    """Unlike os.path.abspath, this keeps `..`, which does not undo a link."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


class LocalFolder:
    has_secrets = False

    def __init__(self, path: str, model_path: str | None = None, *, mmap: bool = True) -> None:
        self.path = absolute(path)
        self._real_path = os.path.realpath(self.path)
        self._model_path = model_path
        self._mmap = mmap
        self._searches_left = 8  # for near misses: each reads the whole folder, and thousands of files may be missing

    def real_path(self, location: str, tensor: TensorProto) -> str:
        """The existing file that a location names, if the model may read it."""
        check_syntax(location, tensor)
        for name in spellings(location):
            real = permitted_path(self._real_path, name, self._model_path)
            if real is None:
                problem = (
                    f"has the external data location {location!r}, which a link leads out of the model's folder. "
                    "If you trust the link, pass the folder that holds the real file as data_dir=."
                )
                raise failure(tensor, problem, _INVALID)
            if os.path.lexists(real):
                return real
        wanted = os.path.join(self.path, name)
        problem = f"needs the data file {wanted!r}, which does not exist. {self._advice(name)}"
        raise failure(tensor, problem, "external-data-file-missing", file=wanted)

    def _advice(self, location: str) -> str:
        import difflib

        folder, name = os.path.split(os.path.join(self._real_path, location))
        folder = folder if os.path.isdir(folder) else self._real_path
        self._searches_left -= 1
        try:
            others = {other.lower(): other for other in os.listdir(folder)} if self._searches_left >= 0 else {}
        except OSError:
            others = {}
        others.pop(os.path.basename(self._model_path or "").lower(), None)
        if close := difflib.get_close_matches(name.lower(), others, n=1, cutoff=0.7):
            return f"Is it {others[close[0]]!r}, under another name?"
        return "Put it beside the model, or pass its folder as data_dir=."

    def open(self, location: str, tensor: TensorProto) -> Source:
        real, name = self.real_path(location, tensor), os.path.join(self.path, location)
        try:
            descriptor = os.open(real, OPEN_FLAGS | getattr(os, "O_NOFOLLOW", 0))
        except OSError as error:
            problem = f"needs the data file {name!r}, which cannot be opened: {error.strerror}."
            raise failure(tensor, problem, _INVALID, file=name) from error
        try:
            source = open_file(descriptor, real, name, self._mmap)
        finally:
            os.close(descriptor)
        if source is None:
            raise failure(tensor, f"needs the data file {name!r}, which is not a regular file.", _INVALID, file=name)
        return source


def open_data_file(folder: Folder, location: str, tensor: TensorProto) -> Source:
    file = folder.open(location, tensor)
    # A small tensor would fit inside a Git LFS pointer, and read its text as weights.
    if file.size < _MAX_LFS_POINTER and bytes(Payload(file)).startswith(LFS_POINTER):
        problem = f"needs the data file {file.name!r}. {IS_LFS_POINTER}"
        raise failure(tensor, problem, "external-data-out-of-range", file=file.name, actual=file.size)
    return file


def data_file_size(folder: Folder, location: str, tensor: TensorProto) -> int:
    """As open_data_file, with its errors, but without reading or mapping a local file."""
    if isinstance(folder, LocalFolder):
        real = folder.real_path(location, tensor)
        if os.path.isfile(real) and os.access(real, os.R_OK) and (size := os.path.getsize(real)) >= _MAX_LFS_POINTER:
            return size
    return open_data_file(folder, location, tensor).size
