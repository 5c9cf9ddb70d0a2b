"""Temporary files beside their final names, and putting them in place."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from fastonnx._core.storage.source import Payload, Source
from fastonnx._load.progress import Advance
from fastonnx._save.data_files import open_path
from fastonnx._save.locks import LockFile
from fastonnx._save.permissions import inherit, replaced_file
from fastonnx._save.termination import tidy_on_sigterm
from fastonnx._save.transfer import write_payloads
from fastonnx._save.windows import check_not_loaded_elsewhere, patiently

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_TEMPORARY = re.compile(r"\.fastonnx-[0-9a-f]{8}-[0-9a-f]{12}-(?=[^/]+$)")
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_MOUNTED = (errno.EBUSY, errno.EXDEV)
_MAX_COPIED = 16 << 20  # a larger file is given a second link instead
_MAX_NAME = 255


def settled_location(location: str) -> str:
    """The final name of a data file, for a model that a killed save left naming the temporary one."""
    return _TEMPORARY.sub("", location)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # whose fsync leaves the bytes in the drive's cache
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, *_UNSUPPORTED):
            raise


def has_content(path: str) -> bool:
    """Whether there is something at a path that a failed save must not lose."""
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size > 0 or status.st_nlink > 1 or not stat.S_ISREG(status.st_mode)
    return False


def _is_mount_point(path: str) -> bool:
    """os.path.ismount misses a file that is mounted from the same device."""
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
        return any(line.split(b" ")[4] == escaped for line in mounts)
    return False


def _opened(temporary: str) -> Source:
    if (source := open_path(temporary)) is None:
        raise FileNotFoundError(errno.ENOENT, "A temporary file was removed during the save", temporary)
    return source


def _copy_into(temporary: str, final: str, *, reserve: bool) -> None:
    """Overwrite a file that cannot be replaced. With `reserve`, a full disk is found before a byte is lost."""
    source, had_content = _opened(temporary), has_content(final)
    with open(final, "r+b" if reserve else "wb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size  # from here on: the size to leave the file at, if the next step fails
        try:
            if reserve and source.size > size and sys.platform == "linux":
                os.posix_fallocate(file.fileno(), size, source.size - size)
            size = source.size if had_content else 0
            write_payloads(file.fileno(), [Payload(source)])
            size = source.size
        finally:
            if os.fstat(file.fileno()).st_size != size:
                with suppress(OSError):
                    file.truncate(size)
        if had_content:
            _sync(file.fileno())


def sync_folders(paths: Iterable[str]) -> None:
    """Make these names outlast a power cut."""
    for folder in {os.path.dirname(path) for path in paths}:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except PermissionError:  # Windows, or a folder that may only be written to
            continue
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


class Staging:
    """The temporary files of one save to `path`. Those that are still in `temporaries` at the end are removed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.folder, name = os.path.split(path)
        self.temporaries: set[str] = set()
        self.has_leftovers = False  # of a save that was killed
        self._needed: set[str] = set()
        self._prefix = f".fastonnx-{zlib.crc32(os.fsencode(name)):08x}-"

    def __enter__(self) -> Staging:
        with ExitStack() as stack:
            stack.enter_context(tidy_on_sigterm())
            lock = self._take_turn()
            stack.callback(lambda: lock.release(keep_file=self.has_leftovers or bool(self._needed)))
            stack.callback(self.discard)
            self.has_leftovers, self._stack = lock.was_there, stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _take_turn(self) -> LockFile:
        try:
            os.makedirs(self.folder, exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), self.folder) from None
        lock = LockFile(os.path.join(self.folder, self._prefix + "lock"))
        try:
            lock.acquire()
        except OSError as error:
            # A container may be given one file, in a folder that it cannot write to.
            if error.errno not in (errno.EACCES, errno.EROFS) or not _is_mount_point(self._path):
                error.filename = self.folder
                raise
            import tempfile

            self.folder = tempfile.gettempdir()
            (lock := LockFile(os.path.join(self.folder, self._prefix + "lock"))).acquire()
        return lock

    def discard(self) -> None:
        for path in self.temporaries - self._needed:
            self._remove(path)
            self.temporaries.remove(path)

    def _remove(self, path: str) -> None:
        try:
            patiently(os.unlink, path)
        except FileNotFoundError:
            pass
        except OSError:
            self.has_leftovers = True

    def sweep(self, folders: Iterable[str], in_use: Collection[str]) -> None:
        """Remove what killed saves to this path left behind."""
        self.has_leftovers = False
        for folder in {self.folder, *folders}:
            with suppress(OSError):
                for name in os.listdir(folder):
                    if name.startswith(self._prefix) and _TEMPORARY.match(name):
                        if (path := os.path.join(folder, name)) in in_use:
                            self.has_leftovers = True
                        else:
                            self._remove(path)

    def _new_name(self, final: str) -> str:
        folder, name = self.folder if final == self._path else os.path.dirname(final), os.path.basename(final)
        head = f"{self._prefix}{os.urandom(6).hex()}-"
        path = os.path.join(folder, head + os.fsencode(name)[: _MAX_NAME - len(head)].decode(errors="ignore"))
        self.temporaries.add(path)
        return path

    def write(self, final: str, pieces: Sequence[Payload], sync: bool, advance: Advance | None = None) -> str:
        """A complete file, ready to be put at `final`."""
        return self.fill(final, lambda descriptor: write_payloads(descriptor, pieces, advance), sync)

    def fill(self, final: str, write: Callable[[int], None], sync: bool) -> str:
        """The same, for a function that writes to a descriptor."""
        replaced = replaced_file(final)
        if os.path.dirname(final) != self.folder:
            os.makedirs(os.path.dirname(final), exist_ok=True)
        path = self._new_name(final)
        descriptor = os.open(path, _CREATE_FLAGS, 0o666 if replaced is None else 0o600)
        try:
            if replaced is not None:
                inherit(descriptor, path, final, replaced)
            write(descriptor)
            if sync:
                _sync(descriptor)
        except OSError as error:
            if error.errno is not None and error.filename is None:
                error.filename = final
            raise
        finally:
            os.close(descriptor)
        return path

    def twin(self, temporary: str, final: str) -> str | None:
        """A second file like a temporary one. None for a large file that can be given a second link instead."""
        check_not_loaded_elsewhere(final)
        if os.path.getsize(temporary) > _MAX_COPIED and not _is_mount_point(final):
            with suppress(OSError):
                os.link(temporary, trial := self._new_name(final))
                patiently(os.unlink, trial)
                return None
        source = _opened(temporary)
        return self.write(final, [Payload(source)], sync=True)

    @contextmanager
    def in_use(self, temporaries: Collection[str]) -> Iterator[None]:
        """For a block in which the saved model names these files. If it fails, they stay until the next save."""
        self._needed = set(temporaries)
        yield
        self._needed = set()

    def keep_none(self, also: Iterable[str]) -> None:
        """The save is undone: remove every temporary file at the end, and these files too."""
        self._needed = set()
        self.temporaries.update(also)

    def rename(self, temporary: str, final: str) -> None:
        """Put a temporary file in place: by a rename where that can be, and otherwise by copying it."""
        # Whoever made an empty file, such as NamedTemporaryFile, may hold it open, and would not see a replacement.
        if final == self._path and os.path.lexists(final) and not has_content(final):
            _copy_into(temporary, final, reserve=False)
        else:
            try:
                patiently(os.replace, temporary, final)
                return self.temporaries.discard(temporary)
            except OSError as error:
                if error.errno not in _MOUNTED + _UNSUPPORTED:
                    raise
                _copy_into(temporary, final, reserve=error.errno in _MOUNTED and os.path.exists(final))
        self._remove(temporary)

    def rename_unless_done(self, temporary: str, final: str) -> None:
        if os.path.lexists(temporary):
            self.rename(temporary, final)
