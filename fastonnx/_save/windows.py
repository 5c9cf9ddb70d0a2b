"""What a save has to do differently on Windows, where an open file cannot be replaced or removed."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_PAUSES = [0.001 * 2**step for step in range(12)] if sys.platform == "win32" else []  # four seconds in all
_HINT = "Another program may have it open. If that is fastonnx, let it load the file with mmap=False"

_FILE_OBJECT = 1
_ACCESS_LIST, _INHERITS, _DOES_NOT_INHERIT = 0x4, 0x2000_0000, 0x8000_0000  # SECURITY_INFORMATION
_IS_PROTECTED = 0x1000  # SE_DACL_PROTECTED


def patiently(action: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
    """On Windows, retry after a PermissionError: virus scanners and indexers hold a file open for a moment."""
    for pause in _PAUSES:
        try:
            return action(*args, **kwargs)
        except PermissionError:
            time.sleep(pause)
    try:
        return action(*args, **kwargs)
    except PermissionError as error:
        if _PAUSES and error.strerror:
            error.strerror = f"{error.strerror.rstrip('.')}. {_HINT}"
        raise


def check_not_loaded_elsewhere(path: str) -> None:
    """Raise now if another process has a file mapped, rather than when half of a save's files are replaced."""
    if sys.platform == "win32" and os.path.isfile(path) and not os.path.islink(path):
        os.close(patiently(os.open, path, os.O_WRONLY))


def copy_access_list(old: str, new: str) -> None:
    """Where the file system has none, or the user may not read it, the new file keeps what its folder gave it."""
    if sys.platform == "win32":
        from ctypes import WinDLL, byref, c_void_p
        from ctypes.wintypes import DWORD, WORD

        security, descriptor, entries, control = WinDLL("advapi32"), c_void_p(), c_void_p(), WORD()
        if security.GetNamedSecurityInfoW(
            old, _FILE_OBJECT, _ACCESS_LIST, None, None, byref(entries), None, byref(descriptor)
        ):
            return
        try:
            if entries and security.GetSecurityDescriptorControl(descriptor, byref(control), byref(DWORD())):
                what = _ACCESS_LIST | (_DOES_NOT_INHERIT if control.value & _IS_PROTECTED else _INHERITS)
                security.SetNamedSecurityInfoW(new, _FILE_OBJECT, DWORD(what), None, None, entries, None)
        finally:
            WinDLL("kernel32").LocalFree(descriptor)
