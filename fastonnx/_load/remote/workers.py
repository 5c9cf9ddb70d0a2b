"""Waiting for several requests at a time.

The threads are daemons that nobody joins, so Ctrl-C or a failure ends the wait at once, even if a server has stalled.
Python's thread pools would wait for every running request, and again when the process exits.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")
Job = Callable[[threading.Event], T]  # the event is set when the result is no longer wanted


@contextmanager
def set_at_exit() -> Iterator[threading.Event]:
    """An event by which running jobs learn that nobody waits for them any more."""
    unwanted = threading.Event()
    try:
        yield unwanted
    finally:
        unwanted.set()


def _start(work: Callable[[Item], T], item: Item) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="fastonnx-remote", daemon=True).start()
    return future


def run_all(work: Callable[[Item], object], items: Iterable[Item], width: int) -> None:
    """Work on the items, `width` at a time, and raise the first failure."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    running: set[Future[object]] = set()
    for item in itertools.chain(first, items):
        if width == 1 or len(first) == 1:
            work(item)
            continue
        if len(running) == width:
            running = _wait_for_one(running)
        running.add(_start(work, item))
    while running:
        running = _wait_for_one(running)


def _wait_for_one(running: set[Future[object]]) -> set[Future[object]]:
    done, rest = wait(running, return_when=FIRST_COMPLETED)
    for future in done:
        future.result()
    return rest


def results_in_order(jobs: Iterable[Job[T]], width: int, first_lead: int = 4) -> Generator[T, None, None]:
    """The jobs' results, with up to `width` made ahead. The lead grows as they are taken, so an early stop is cheap."""
    jobs = iter(jobs)
    ahead: deque[Future[T]] = deque()
    with set_at_exit() as unwanted:
        for taken in itertools.count():
            lead = min(width, first_lead + 2 * taken)
            ahead.extend(_start(job, unwanted) for job in itertools.islice(jobs, lead - len(ahead)))
            if not ahead:
                return
            yield ahead.popleft().result()


def while_wanted(pieces: Generator[T, None, None], unwanted: threading.Event) -> Generator[T, None, None]:
    with closing(pieces):
        for piece in pieces:
            if unwanted.is_set():
                raise InterruptedError("the transfer was ended")
            yield piece
