"""Tidying up when the process is asked to end."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(BaseException):
    """Raised on SIGTERM so that a save tidies up. The process then ends, so no caller sees it."""


@contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """Where SIGTERM would end the process at once, it does so after the block has unwound."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    process, received = os.getpid(), []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if os.getpid() != process:  # a child that another thread forked meanwhile has nothing to tidy
            end()
        elif len(received) == 1:
            raise Terminated

    def end() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTERM)
            raise SystemExit(128 + signal.SIGTERM)  # a container's first process survives that

    try:
        signal.signal(signal.SIGTERM, unwind)
        yield
    finally:
        end()
