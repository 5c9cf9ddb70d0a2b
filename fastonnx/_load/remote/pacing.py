"""Whether to skip a payload or read through it. A skip costs a round trip; reading costs size over throughput."""

from __future__ import annotations

from collections import deque
from time import perf_counter

from fastonnx._core.wire.sieve import Sieve
from fastonnx._load.progress import transfer_progress
from fastonnx._load.remote import transfers
from fastonnx._load.remote.objects import RemoteObject
from fastonnx._load.remote.spool import NoRoom, free_space

_STEP = 1 << 15  # enough for the fields between two payloads, and a small tensor or two
_MAX_IN_MEMORY = 1 << 19  # a longer window is fetched in parallel, to disk
_MIN_REQUEST = 1 << 17
_FASTEST = 1.25e9  # bytes a second: what a link is hoped to give, until it has been timed
_HOPE = 0.05  # a timing may have been unlucky, so each skip raises the estimate by this share of it
_ROUND_TRIPS_PER_WINDOW = 24  # at most: enough to make the round trip a small part of the time
_FEW_SKIPS = 8  # take no longer than timing the link would


class Pacer:
    """Feeds a sieve from windows of an object, and keeps them on disk for the tensors that they hold.

    The window grows while the payloads would take less than a round trip to read, and is one step long otherwise.
    """

    def __init__(self, remote: RemoteObject, sieve: Sieve) -> None:
        self._remote, self._sieve = remote, sieve
        self._gaps: deque[int] = deque(maxlen=16)  # what the latest steps could skip
        self._window = _MAX_IN_MEMORY // 2
        self._rate, self._is_timed = _FASTEST, False
        self._hope = _HOPE
        self._room = free_space() // 2  # reading through is a choice, and so must not fill the disk
        self._start, self._held = 0, memoryview(b"")

    def scan(self, head: bytes) -> None:
        """Feed the sieve to the end of the object, whose first bytes are given."""
        remote, sieve = self._remote, self._sieve
        self._held = memoryview(head)
        with transfer_progress(remote.label.replace("Downloading", "Opening", 1), remote.size) as advance:
            while (start := sieve.offset) < remote.size:
                sieve.feed(self._step(start))
                self._gaps.append(sieve.gap)
                sieve.skip(sieve.gap)
                advance(sieve.offset - start)

    def _step(self, start: int) -> memoryview:
        """The next bytes, but no more than a skip would have fetched: so the gaps tell what skipping would save."""
        while not (step := self._held[start - self._start :][:_STEP]):
            kept, _ = self._remote.extents.split(start, start + _STEP)
            if kept and kept[0].start == start:
                self._start, self._held = start, memoryview(bytearray(kept[0].end - start))
                kept[0].file.read_into(kept[0].position, self._held)
            else:
                self._fetch(start, min(start + self._next_window(start), self._remote.size))
        return step

    def _gap(self) -> float:
        return sum(self._gaps) / max(len(self._gaps), 1)

    def _break_even(self) -> float:
        """The bytes that take as long to read as a skip does."""
        return self._rate * self._remote.store.round_trip

    def _next_window(self, start: int) -> int:
        gap, break_even = self._gap(), self._break_even()
        few_left = not self._is_timed and self._remote.size - start < _FEW_SKIPS * (gap - self._window)
        if gap > break_even or few_left:
            self._rate = min(self._rate * (1 + self._hope), _FASTEST)
            self._window = _STEP
        else:
            useful = max(int(_ROUND_TRIPS_PER_WINDOW * break_even), _MAX_IN_MEMORY)
            self._window = min(4 * max(self._window, int(gap)), useful, max(self._room, _MAX_IN_MEMORY))
        return self._window

    def _fetch(self, start: int, end: int) -> None:
        remote, began = self._remote, perf_counter()
        if end - start <= _MAX_IN_MEMORY:
            content = b"".join(remote.pieces(start, end))
            self._start, self._held = start, memoryview(content)
            if self._room > 0:
                remote.keep(start, content)
        else:
            try:
                transfers.keep({remote: [(start, end)]}, smallest=max(_MIN_REQUEST, (end - start) // 96), confirm=False)
            except NoRoom:
                self._room = 0
                return
        self._room -= end - start
        seconds, round_trip = perf_counter() - began, remote.store.round_trip
        # A window that took little more than a round trip says nothing about the link, and nor does one connection.
        if seconds > 2 * round_trip and end - start > _STEP:
            self._rate = min((end - start) / (seconds - round_trip), _FASTEST)
            # On a slow link each timing wastes a download, so the next is put off longer each time that one agrees.
            self._hope = self._hope / 4 if self._is_timed and self._gap() > 2 * self._break_even() else _HOPE
            self._is_timed = True
