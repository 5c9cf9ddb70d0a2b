"""The peers that have no wheel for some Python. A test that uses one there is skipped, with that reason."""

import importlib.util

import pytest
from google.protobuf.internal import api_implementation

HAS_ONNXRUNTIME = importlib.util.find_spec("onnxruntime") is not None
NO_ONNXRUNTIME = "onnxruntime has no wheel for this Python"

# protobuf's pure-Python stand-in takes odd encodings, bad UTF-8 and deep nesting differently, so it is no oracle there.
HAS_COMPILED_PROTOBUF = api_implementation.Type() != "python"
needs_compiled_protobuf = pytest.mark.skipif(
    not HAS_COMPILED_PROTOBUF, reason="protobuf has no compiled wheel for this Python"
)


class _Missing:
    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # pytest looks at every global of a test module
            raise AttributeError(name)
        pytest.skip(NO_ONNXRUNTIME)


onnxruntime = importlib.import_module("onnxruntime") if HAS_ONNXRUNTIME else _Missing()
