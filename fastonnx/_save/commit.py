"""The last two steps of a save. At every moment of them, the path holds a whole model with its own weights.

A data file cannot be replaced under the old model, nor can the new model come before its data. So where both are
replaced, an *interim* model comes between them, which names the new data files by their temporary names.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Set
from contextlib import suppress
from typing import NamedTuple

from fastonnx._core.storage.source import Payload
from fastonnx._load.progress import Advance
from fastonnx._save.data_files import DataFile, check_location, default_location, numbered_locations
from fastonnx._save.plan import Options, Plan
from fastonnx._save.staging import Staging, has_content, sync_folders
from fastonnx._save.target import Target
from fastonnx._save.windows import patiently
from fastonnx._tensor.references import locations_in
from fastonnx.errors import FastOnnxError


class Written(NamedTuple):
    """The temporary files of a save."""

    model: str
    added: dict[DataFile, str]  # data files that the old model cannot need
    replacing: dict[DataFile, str]  # those that it may
    twins: dict[DataFile, str | None]  # copies of those, for their final names; None where a link has to do
    interim: str | None
    sync: bool


def _interim_model(plan: Plan, temporaries: dict[DataFile, str]) -> list[Payload]:
    for file, temporary in temporaries.items():
        file.relocate(file.location.removesuffix(os.path.basename(file.path)) + os.path.basename(temporary))
    pieces = plan.encode()
    for file in temporaries:
        file.relocate(file.location)
    return pieces


def write(staging: Staging, path: str, plan: Plan, advance: Advance | None) -> Written:
    """Everything is written before anything is renamed, so a full disk changes nothing."""
    taken = {file for file in plan.files if os.path.lexists(file.path)}
    replaces_model = has_content(path)
    sync = replaces_model or bool(taken)
    added = {file: staging.write(file.path, file.pieces, sync, advance) for file in plan.files}
    replacing = {file: added.pop(file) for file in plan.files if replaces_model and file in taken}
    twins = {file: staging.twin(temporary, file.path) for file, temporary in replacing.items()}
    model = staging.write(path, plan.pieces, sync, advance)
    interim = staging.write(path, _interim_model(plan, replacing), sync) if replacing else None
    return Written(model, added, replacing, twins, interim, sync)


def commit(staging: Staging, path: str, written: Written) -> None:
    first = written.interim or written.model
    new_paths = {each for each in (path, *(file.path for file in written.added)) if not os.path.lexists(each)}

    def put(temporary: str, final: str) -> None:
        if final in new_paths and os.path.lexists(final):  # as where letter case does not count
            raise FileExistsError(errno.EEXIST, "Two files of this save have names that mean the same here", final)
        staging.rename(temporary, final)

    try:
        for file, temporary in written.added.items():
            put(temporary, file.path)
        if written.sync:
            sync_folders(file.path for file in (*written.added, *written.replacing))
        with staging.in_use(written.replacing.values()):
            put(first, path)
            if written.interim:
                _leave_interim(path, written, staging.rename)
    except BaseException:
        if os.path.lexists(first):  # the old model still stands, and needs none of the new files
            staging.keep_none(new_paths - {path})
        elif written.interim:  # there is no way back, so take the steps that remain
            with suppress(OSError), staging.in_use(written.replacing.values()):
                if os.path.lexists(written.model):
                    _leave_interim(path, written, staging.rename_unless_done)
        raise
    staging.discard()
    if written.sync:
        sync_folders([path])


def _leave_interim(path: str, written: Written, rename: Callable[[str, str], None]) -> None:
    sync_folders([path])
    linked = [file for file, twin in written.twins.items() if twin is None]
    for file, twin in written.twins.items():
        if twin is not None:
            rename(twin, file.path)
        elif os.path.lexists(file.path):
            patiently(os.unlink, file.path)
    sync_folders(file.path for file in written.twins)
    # onnx refuses a file with two links, so nothing slow happens from here until the temporary names are gone.
    for file in linked:
        os.link(written.replacing[file], file.path)
    rename(written.model, path)


def write_beside_stream(plan: Plan, target: Target, advance: Advance | None) -> None:
    """Write the model to a stream. Its data files are put in place only once that has succeeded."""
    if target.path is None or not plan.files:
        return target.stream(plan.pieces, advance)
    with Staging(target.path) as staging:
        sync = any(os.path.lexists(file.path) for file in plan.files)
        temporaries = {file.path: staging.write(file.path, file.pieces, sync, advance) for file in plan.files}
        target.stream(plan.pieces, advance)
        for final, temporary in temporaries.items():
            staging.rename(temporary, final)
        if sync:
            sync_folders(temporaries)


def remove_superseded(staging: Staging, plan: Plan, old: Set[str], options: Options) -> None:
    """Remove what killed saves left behind, and the numbered data files of the old model that a new set replaces."""
    if (destination := plan.destination) is None:
        return staging.sweep((), ())
    new = locations_in(plan.message)
    in_use = {path for location in new for path in destination.paths_behind(location)}
    if staging.has_leftovers:
        paths = (path for location in old | new for path in destination.paths_behind(location))
        staging.sweep({destination.folder, *map(os.path.dirname, paths)}, in_use)
    if options.save_as_external_data:
        base = check_location(options.location or default_location(destination.name))
        for location in filter(numbered_locations(destination.name, base).fullmatch, old - new):
            with suppress(OSError, FastOnnxError):
                path = destination.path_of(location)
                if path not in in_use and not destination.objection(location, is_chosen=True):
                    os.unlink(path)
