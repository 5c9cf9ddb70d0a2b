"""What the other files near a model are: models that name a data file, or weights in some other format."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from unicodedata import normalize

from fastonnx._core.storage.file_source import OPEN_FLAGS
from fastonnx._load import lookalikes
from fastonnx._load.loading import load_model
from fastonnx._load.text_formats import BINARY
from fastonnx._schema.messages import ModelProto
from fastonnx._tensor.open_files import has_settled, version_of
from fastonnx._tensor.references import locations_in
from fastonnx.errors import FastOnnxError

_MAX_SEARCHED = 1 << 14  # a smaller model is quicker to search for a name than to load
_FIRST_BYTES = {field.number << 3 | wire_type for field in ModelProto.DESCRIPTOR.fields for wire_type in (0, 2)}


def folded(name: str) -> str:
    """The same for all names that some file system takes for one."""
    return normalize("NFD", name).casefold()


def _head(path: str, size: int = lookalikes.HEAD_SIZE) -> bytes:
    with suppress(OSError):
        descriptor = os.open(path, OPEN_FLAGS)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    return b""


def _model_at(path: str) -> ModelProto | None:
    """The model in a file of any extension, or None if it holds something else."""
    head = _head(path)
    if (format := lookalikes.text_format(head)) or (head and head[0] in _FIRST_BYTES):
        with suppress(OSError, ImportError, FastOnnxError):
            model = load_model(path, format or BINARY, load_external_data=False)
            return model if model.HasField("graph") else None
    return None


@functools.lru_cache(maxsize=4096)
def _cached_locations(path: str, version: object) -> frozenset[str]:
    model = _model_at(path)
    return frozenset(() if model is None else locations_in(model))


def locations_at(path: str) -> frozenset[str]:
    """The locations that the model at a path names; none if it is no model."""
    with suppress(OSError):
        status = os.stat(path)
        return _cached_locations(path, (version_of(status), status.st_ctime_ns) if has_settled(status) else object())
    return frozenset()


class Neighbours:
    """The models in a folder, and some others. Paths are slow to resolve, so locations are looked up by file name."""

    def __init__(self, folder: str, others: Iterable[str]) -> None:
        entries = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".fastonnx-")]
        self._links: dict[str, list[str]] = {}  # by the name of the file that they lead to
        for link in filter(os.DirEntry.is_symlink, entries):
            self._links.setdefault(folded(os.path.basename(os.path.realpath(link))), []).append(folded(link.name))
        self._by_name: dict[str, list[tuple[str, str]]] = {}
        self._small: dict[str, bytes] = {}  # binary models that have not been loaded yet, in lower case
        files = (each.path for each in entries if (os.path.isfile(each) if each.is_symlink() else each.is_file()))
        for path in sorted({*others, *files}):
            head = _head(path, _MAX_SEARCHED)
            if lookalikes.text_format(head[: lookalikes.HEAD_SIZE]):
                self._load(path)
            elif head and head[0] in _FIRST_BYTES:
                if len(head) == _MAX_SEARCHED:
                    self._load(path)
                elif b"location" in head:
                    self._small[path] = head.lower()

    def _load(self, model: str) -> None:
        self._small.pop(model, None)
        for location in locations_at(model):
            name = folded(location.replace("\\", "/").rpartition("/")[2])
            self._by_name.setdefault(name, []).append((model, location))

    def candidates(self, path: str) -> Iterator[tuple[str, str]]:
        """Each (model, location) that may lead to a path: by its name, or through a link."""
        own_name = folded(os.path.basename(path))
        for name in (own_name, *self._links.get(own_name, ())):
            wanted = name.encode() if name.isascii() else b""  # other letters have several spellings
            for model in [model for model, content in self._small.items() if wanted in content]:
                self._load(model)
            yield from self._by_name.get(name, ())


def other_format(path: str) -> str | None:
    """What a file is, if it holds more than the bare bytes of tensors."""
    return lookalikes.weights_format(_head(path)) or ("another model" if _model_at(path) else None)
