from typing import Any, overload

from numpy.typing import NDArray

from fastonnx._messages import TensorProto
from fastonnx._source import Payload

def raw_byte_count(tensor: TensorProto) -> int: ...
@overload
def read_array(tensor: TensorProto) -> NDArray[Any] | None: ...
@overload
def read_array(tensor: TensorProto, external: Payload) -> NDArray[Any]: ...
