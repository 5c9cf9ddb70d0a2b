"""What the `f` of a save stands for: a file to replace, or a stream to write into."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Sequence
from typing import IO

from fastonnx._core.storage.source import Payload
from fastonnx._load.loading import File
from fastonnx._load.progress import Advance
from fastonnx._load.reader import name_of, path_of
from fastonnx._load.remote.urls import is_url, local_path, shown
from fastonnx._save.destination import entry_path
from fastonnx._save.transfer import write_payloads

_MAX_LINKS = 40


def _names_descriptor(path: str) -> bool:
    """Whether a path, such as /dev/stdout, names an open descriptor. That is written to, even if it is a file."""
    for _ in range(_MAX_LINKS):
        if re.fullmatch(r"/dev/fd|/proc/\d+(/task/\d+)?/fd", os.path.dirname(path)):
            return True
        if not os.path.islink(path):
            break
        path = entry_path(os.path.join(os.path.dirname(path), os.readlink(path)))
    return False


def _is_stream(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except NotADirectoryError:
        raise
    except OSError:
        mode = stat.S_IFREG
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or _names_descriptor(path)


class Target:
    """`path` is where the model will lie, which gives data files a folder; a pipe or a buffer has none."""

    def __init__(self, f: File) -> None:
        self.name: str | None = None
        self.path: str | None = None
        self._stream: IO[bytes] | str | None = None
        if hasattr(f, "write"):
            self._stream = f  # type: ignore[assignment]
            self.name = name_of(f)
            if (path := path_of(f)) and not _is_stream(path := entry_path(path)):
                self.path = path
            return
        self.name = local_path(os.fsdecode(f))
        if is_url(self.name):
            raise ValueError(f"Cannot save to the URL {shown(self.name)!r}: pass a local path, or an open file object.")
        if os.path.basename(self.name) in ("", ".", "..") or os.path.isdir(self.name):
            raise IsADirectoryError(errno.EISDIR, "This is a folder; name the model file inside it", self.name)
        path = entry_path(self.name)
        if _is_stream(path):
            self._stream = self.name
        else:
            self.path = path

    @property
    def is_stream(self) -> bool:
        return self._stream is not None

    def stream(self, pieces: Sequence[Payload], advance: Advance | None) -> None:
        assert self._stream is not None
        if isinstance(self._stream, str):
            with open(self._stream, "wb", buffering=0) as device:
                write_payloads(device, pieces, advance)
        else:
            write_payloads(self._stream, pieces, advance)
