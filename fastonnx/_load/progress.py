"""A progress bar for work that is counted in bytes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Advance = Callable[[int], object]  # is called with each number of bytes that is done

_LONG = 0.5  # seconds
_terminal = threading.Lock()  # there is one bar at a time: that of the outermost job


@contextmanager
def progress(description: str, total: int | None, delay: float = 0) -> Iterator[Advance]:
    """Yield `advance(byte_count)`, which any thread may call.

    The bar is drawn on stderr if that is a terminal, after `delay` seconds, and is erased at the end. The description
    is shown as it is, so quote any text from a file with `!r`.
    """
    if sys.stderr is None or not sys.stderr.isatty() or not _terminal.acquire(blocking=False):
        yield lambda count: None
        return
    bar = _Bar(description, total)
    timer = threading.Timer(delay, bar.show)
    timer.daemon = True
    try:
        timer.start() if delay else bar.show()
        yield bar.advance
    finally:
        timer.cancel()
        _terminal.release()
        bar.erase()


def transfer_progress(description: str, total: int | None) -> AbstractContextManager[Advance]:
    """For a download inside a library call, which shows a bar only if it takes long."""
    return progress(description, total, _LONG)


class _Bar:
    def __init__(self, description: str, total: int | None) -> None:
        self._description, self._total, self._done = description, total, 0
        self._draw: Advance | None = None
        self._shown: ExitStack | None = ExitStack()  # None once it is over
        self._lock = threading.Lock()

    def show(self) -> None:
        from rich import progress as bars
        from rich.console import Console
        from rich.table import Column

        label = bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=40))
        figures = bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()
        bar = bars.Progress(
            label, bars.BarColumn(None), *figures, console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        with self._lock:
            if self._shown is not None:
                task = bar.add_task(self._description, total=self._total, completed=self._done)
                self._shown.enter_context(bar)
                self._draw = lambda count: bar.advance(task, count)

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            if self._draw is not None:
                self._draw(count)

    def erase(self) -> None:
        with self._lock:
            shown, self._shown, self._draw = self._shown, None, None
        if shown is not None:
            shown.close()
