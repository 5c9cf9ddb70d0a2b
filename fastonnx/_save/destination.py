"""The folder that a model is saved to: which names in it may be written, and which files are already right."""

from __future__ import annotations

import os
from collections.abc import Set
from contextlib import suppress
from functools import cached_property
from unicodedata import normalize

from fastonnx._core.storage.source import Source
from fastonnx._save.data_files import check_location, default_location, refusal
from fastonnx._save.neighbours import Neighbours, folded, locations_at, other_format
from fastonnx._tensor.paths import is_inside, permitted_path, spellings
from fastonnx.errors import ExternalDataError


def _as_listed(path: str) -> str:
    """A path as its folders spell it. macOS and FAT take other letter cases and forms of accents for the same name."""
    folder, name = os.path.split(path)
    if not name:
        return path
    folder = _as_listed(folder)
    others = {name.swapcase(), normalize("NFC", name), normalize("NFD", name)} - {name}
    if any(os.access(os.path.join(folder, other), os.F_OK) for other in others):
        with suppress(OSError):
            if name not in (names := os.listdir(folder)):
                name = next((each for each in names if folded(each) == folded(name)), name)
    return os.path.join(folder, name)


def entry_path(path: str) -> str:
    """The one spelling of the folder entry that a path names. Links are resolved on the way, but not at the end."""
    folder, name = os.path.split(path)
    return _as_listed(os.path.join(os.path.realpath(folder), name))


def real_path(path: str) -> str:
    return _as_listed(os.path.realpath(path))


class Destination:
    """`path` is the model's entry_path; its data files are in `folder`."""

    def __init__(self, path: str, data_dir: str | None = None) -> None:
        self.path = path
        self.name = os.path.basename(path)
        self.folder = real_path(data_dir) if data_dir else os.path.dirname(path)
        self.other_models: set[str] = set()  # which must still load afterwards, wherever they are
        self._reserved = {path: "is the model file itself"}
        self._holds: dict[tuple[str, Source], bool] = {}
        self._neighbours: dict[str, Neighbours] = {}

    def path_of(self, location: str) -> str:
        """Where a data file is written. A link at that name is replaced; one on the way must stay inside."""
        path = entry_path(os.path.join(self.folder, check_location(location)))
        if not is_inside(path, self.folder):
            raise refusal(location, "a link leads out of the model's folder")
        return path

    def paths_behind(self, location: str, folder: str | None = None) -> set[str]:
        """Replacing any of these changes what a location leads to."""
        named = [os.path.join(folder or self.folder, name) for name in spellings(location)]
        return {resolve(path) for path in named for resolve in (entry_path, real_path)}

    def readable_path(self, location: str) -> str | None:
        """The existing file that the saved model, which is never a link, would read at a location."""
        for name in spellings(location):
            real = permitted_path(self.folder, name, None)
            if real is None or os.path.lexists(real):
                return real
        return None

    def holds(self, location: str, source: Source) -> bool:
        """Whether the location leads to the very file that `source` was read from, and that is unchanged."""
        if (location, source) not in self._holds:
            real = self.readable_path(location)
            self._holds[location, source] = real is not None and source.is_at(real)
        return self._holds[location, source]

    def reserve(self, location: str, reason: str) -> None:
        for path in self.paths_behind(location):
            self._reserved.setdefault(path, reason)

    @cached_property
    def old_locations(self) -> Set[str]:
        """Those of the model that is being replaced. Ask before it is."""
        return locations_at(self.path)

    def objection(self, location: str, *, is_chosen: bool) -> str | None:
        """Why a file must not be written or removed; None if it is new, or the model's own.

        `is_chosen`: the caller gave this location, so it need not be named after the model.
        """
        path = self.path_of(location)
        if path in self._reserved or not os.path.lexists(path):
            return self._reserved.get(path)
        if not is_chosen:
            if self.folder != os.path.dirname(self.path):
                return "is not in the model's folder"
            if not path.startswith(os.path.join(self.folder, default_location(self.name).removesuffix(".data"))):
                return "is not named after the model"
        if kind := other_format(path):
            return f"is {kind}"
        reader = self._reader_of(path)
        return reader and f"holds the weights of {reader!r}"

    def refuse_data_file(self) -> None:
        """Refuse to save a model over another's data file, as a slip from `model.onnx` to `model.onnx_data` would.

        Searching the other models takes time, so a name that ends in `.onnx` is trusted.
        """
        if not self.name.endswith(".onnx") and os.path.lexists(self.path) and (reader := self._reader_of(self.path)):
            problem = f"Cannot save a model as {self.path!r}, which holds the weights of {reader!r}."
            raise ExternalDataError(problem, file=self.path, code="external-data-location-invalid")

    def _reader_of(self, path: str) -> str | None:
        """Another model that names a file: one beside that file, beside this model, or in the folder above."""
        home = os.path.dirname(self.path)
        for folder in dict.fromkeys([os.path.dirname(path), home, os.path.dirname(home)]):
            if folder not in self._neighbours:
                self._neighbours[folder] = Neighbours(folder, self.other_models)
            for model, location in self._neighbours[folder].candidates(path):
                is_this_model = self.path in (entry_path(model), real_path(model))
                if not is_this_model and path in self.paths_behind(location, os.path.dirname(model)):
                    return model
        return None
