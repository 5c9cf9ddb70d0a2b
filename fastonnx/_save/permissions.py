"""Giving a new file the owner, mode, access list and extended attributes of the one that it replaces."""

from __future__ import annotations

import errno
import os
import stat
import sys
from contextlib import suppress

from fastonnx._save.windows import copy_access_list

_ACCESS_LIST = "system.posix_acl_access"
_ABOUT_THE_OLD_BYTES = ("security.capability", "security.ima", "security.evm")
_COPYFILE_ACL_AND_XATTR = 1 | 4  # of macOS's copyfile.h


def replaced_file(path: str) -> os.stat_result | None:
    """The status of the file at a path, or of a link's target; None if there is none. Raises if it is protected."""
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP):
            return None
        raise
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if os.path.islink(path):
        return os.stat_result((status.st_mode | stat.S_IWUSR, *status[1:]))
    if not os.access(path, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return status


def _copy_attributes(path: str, descriptor: int) -> bool:
    """Return False if the old file has an access list that the new one lacks."""
    names, copied = [], []
    if sys.platform == "linux":
        with suppress(OSError):  # the folder may have given the new file a list that the old one did not have
            os.removexattr(descriptor, _ACCESS_LIST)
        with suppress(OSError):
            names = [name for name in os.listxattr(path) if name not in _ABOUT_THE_OLD_BYTES]
        for name in names:
            with suppress(OSError):
                os.setxattr(descriptor, name, os.getxattr(path, name))
                copied.append(name)
    elif sys.platform == "darwin":
        import posix

        with suppress(OSError), open(path, "rb") as old:
            posix._fcopyfile(old.fileno(), descriptor, _COPYFILE_ACL_AND_XATTR)
    return _ACCESS_LIST in copied or _ACCESS_LIST not in names


def inherit(descriptor: int, temporary: str, path: str, status: os.stat_result) -> None:
    """File systems and users differ in what they may set, and none of that is a reason to fail."""
    if sys.platform == "win32":
        return copy_access_list(path, temporary)
    mode = stat.S_IMODE(status.st_mode) & 0o777
    keeps_list = _copy_attributes(path, descriptor)
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # only root may give a file away
            os.fchown(descriptor, owner, group)
    if not keeps_list or os.fstat(descriptor).st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # the group's rights were meant for other people
    with suppress(OSError):
        os.fchmod(descriptor, mode)
