"""onnx's operator schemas. All but `onnx_opset_version` and the names of the domains need the `onnx` extra."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from fastonnx._schema.definitions import NEWEST_OPSET
from fastonnx.interop.onnx_only import forwarder, onnx_folder

__all__ = ["AI_ONNX_PREVIEW_TRAINING_DOMAIN", "ONNX_DOMAIN", "ONNX_ML_DOMAIN", "onnx_opset_version"]

ONNX_DOMAIN = ""
ONNX_ML_DOMAIN = "ai.onnx.ml"
AI_ONNX_PREVIEW_TRAINING_DOMAIN = "ai.onnx.preview.training"


def onnx_opset_version() -> int:
    """The newest opset of the default domain: that of the installed onnx, or without one, that of fastonnx."""
    return int(importlib.import_module("onnx.defs").onnx_opset_version()) if onnx_folder() else NEWEST_OPSET


if TYPE_CHECKING:
    from fastonnx.interop.stubs.defs import *  # noqa: F403
else:
    __getattr__ = forwarder(__name__)
