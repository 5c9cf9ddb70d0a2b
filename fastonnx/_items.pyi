from collections.abc import Callable
from typing import Any, Self, final

from fastonnx._messages import ModelProto
from fastonnx._reader import Reader
from fastonnx._region import Region
from fastonnx._sieve import Sieve
from fastonnx._source import Source

@final
class Items(Sieve):
    def __init__(
        self,
        cls: type[ModelProto],
        reader: Reader,
        with_holes: Callable[[Region, str | None, int, list[int]], Source] | None,
        new_origin: Callable[[], object],
    ) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> tuple[str, Any]: ...
