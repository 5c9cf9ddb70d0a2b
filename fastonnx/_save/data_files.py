"""A data file that is about to be written: its name, and where each tensor lies in it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from fastonnx._core.kernels.external_entries import refer
from fastonnx._core.storage.file_source import OPEN_FLAGS
from fastonnx._core.storage.source import Payload, Source
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.open_files import open_file
from fastonnx._tensor.paths import syntax_problem
from fastonnx.errors import ExternalDataError

Member = tuple[TensorProto, Payload]

_COMPARED = 1 << 20
_PAGE = 4096
_GRANULE = 65536  # Windows maps files at multiples of this
_MIN_GRANULAR = 1 << 20
_ZEROS = Payload.of(bytes(_GRANULE)).source


def refusal(location: str, problem: str) -> ExternalDataError:
    message = f"Cannot write the external data location {location!r}, which {problem}."
    return ExternalDataError(message, file=location, code="external-data-location-invalid")


def check_location(location: str | os.PathLike[str]) -> str:
    """A location that any model may have, spelt so that every reader finds the same file."""
    location = os.fspath(location)
    if problem := syntax_problem(location):
        raise refusal(location, problem)
    normal = os.path.normpath(location).replace(os.sep, "/")
    if normal == ".":
        raise refusal(location, "names a folder")
    return normal


def default_location(model_name: str, infix: str = "") -> str:
    return re.sub(r"[\\:\ud800-\udfff]", "_", model_name) + infix + ".data"


def default_locations(model_name: str) -> re.Pattern[str]:
    """Matches the default location, and the numbered ones that stand in where it is taken."""
    return re.compile(re.escape(default_location(model_name).removesuffix(".data")) + r"(\.\d+)?\.data")


def tensor_location(model_name: str, index: int, tensor_name: str | bytes) -> str:
    """The index keeps files apart; the name is only a hint for people."""
    hint = re.sub(r"[^A-Za-z0-9]+", "_", tensor_name[-64:]) if isinstance(tensor_name, str) else ""
    return default_location(model_name, f".{index:05}-{hint}")


def shard_location(location: str, number: int, count: int) -> str:
    stem, extension = os.path.splitext(location)
    return location if count == 1 else f"{stem}-{number:05}-of-{count:05}{extension}"


def numbered_locations(model_name: str, location: str) -> re.Pattern[str]:
    """Matches what tensor_location and shard_location make."""
    stem, extension = map(re.escape, os.path.splitext(location))
    model = re.escape(default_location(model_name).removesuffix(".data"))
    return re.compile(rf"{stem}-\d{{5,}}-of-\d{{5,}}{extension}|{model}\.\d{{5,}}-\w*\.data")


def _aligned(offset: int, size: int) -> int:
    return offset + -offset % (_GRANULE if size >= _MIN_GRANULAR else _PAGE)


class Block(NamedTuple):
    """Bytes that are written once, for all the tensors that lie in them."""

    payload: Payload
    members: list[Member]


def into_blocks(members: list[Member], join: bool = True) -> list[Block]:
    """Tensors whose bytes overlapped in a data file share a block. The blocks keep the order of the tensors."""
    blocks: dict[int, Block] = {}  # by the number of their first member
    open_blocks: dict[Source, int] = {}  # for each data file, the block that reaches furthest
    for number in sorted(range(len(members)), key=lambda number: members[number][1].offset):
        payload = members[number][1]
        first = open_blocks.get(payload.source, -1)
        block = blocks.get(first)
        if block and payload.offset < block.payload.offset + block.payload.size:
            size = max(block.payload.size, payload.offset + payload.size - block.payload.offset)
            block.members.append(members[number])
            blocks[first] = Block(Payload(payload.source, block.payload.offset, size), block.members)
        else:
            blocks[number] = Block(payload, [members[number]])
            if join and payload.reference is not None:
                open_blocks[payload.source] = number
    return [blocks[number] for number in sorted(blocks)]


def into_shards(blocks: list[Block], max_size: int | None) -> list[list[Member]]:
    """Runs of tensors that fit `max_size` with their padding. A larger tensor is alone in its shard."""
    shards: list[list[Member]] = []
    end = 0
    for payload, members in blocks:
        end = _aligned(end, payload.size) + payload.size
        if not shards or (max_size and end > max_size):
            shards.append([])
            end = payload.size
        shards[-1] += members
    return shards


def open_path(path: str) -> Source | None:
    """None if there is no regular file to read."""
    with suppress(OSError), open(os.open(path, OPEN_FLAGS), "rb") as file:
        return open_file(file.fileno(), path, path)
    return None


def holds_pieces(file: Source | None, pieces: list[Payload]) -> bool:
    """Whether a file has exactly these bytes. Those that come from that very place in it are not read."""
    if file is None or file.size != sum(map(len, pieces)):
        return False
    offset = 0
    for piece in pieces:
        if piece.source is not file or piece.offset != offset:
            there = Payload(file, offset, piece.size)
            steps = range(0, piece.size, _COMPARED)
            if any(bytes(piece.part(start, _COMPARED)) != bytes(there.part(start, _COMPARED)) for start in steps):
                return False
        offset += piece.size
    return True


class DataFile:
    def __init__(self, location: str, path: str) -> None:
        self.location = location
        self.path = path
        self.pieces: list[Payload] = []
        self.tensors: list[TensorProto] = []
        self.size = 0

    def append(self, payload: Payload, offset: int = 0) -> None:
        self.pieces += Payload(_ZEROS, 0, offset - self.size), payload
        self.size = offset + payload.size

    def add(self, block: Block, wanted_offset: int | None = None) -> None:
        """Move the data of a block's tensors here."""
        start = _aligned(self.size, block.payload.size) if block.payload.size else self.size
        if wanted_offset is not None and 0 <= wanted_offset - self.size <= _GRANULE:
            start = wanted_offset
        self.append(block.payload, start)
        for tensor, payload in block.members:
            offset = start + payload.offset - block.payload.offset
            refer(tensor, {"location": self.location, "offset": str(offset), "length": str(payload.size)})
            self.tensors.append(tensor)

    def is_on_disk(self) -> bool:
        return not os.path.islink(self.path) and holds_pieces(open_path(self.path), self.pieces)

    def relocate(self, location: str) -> None:
        for tensor in self.tensors:
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = location
