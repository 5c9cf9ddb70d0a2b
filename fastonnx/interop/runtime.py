"""An onnxruntime session that reads a model's weights where they already are.

onnxruntime is lent our memory, not the names of our files. Files that it mapped itself could be overwritten under
a running session, and nothing of ours would protect it.
"""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastonnx._graph.file_constants import attach_data
from fastonnx._graph.skeleton import lend, serialize
from fastonnx._load.extras import require
from fastonnx._load.loading import File, as_model
from fastonnx._schema import either
from fastonnx._schema.definitions import MAX_MESSAGE_SIZE
from fastonnx._schema.messages import ModelProto, NodeProto
from fastonnx._tensor.references import external_tensors
from fastonnx.interop.copies import download

if TYPE_CHECKING:
    from onnxruntime import InferenceSession  # type: ignore[import-untyped]

_BORROW = "session.use_external_initializer_file_buffers_directly"
_FOLDER = "session.model_external_initializers_file_folder_path"
_BUILT_IN_DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc"}
_MAX_SERIALIZED = 16 << 20  # more weights than this that cannot be lent go to temporary files
_LOAD_OPTIONS = ("format", "load_external_data", "mmap", "data_dir", "offset_unit", "storage_options", "prefetch")


def _data_folder(options: Any) -> str:
    try:
        return "" if options is None else str(options.get_session_config_entry(_FOLDER))
    except RuntimeError:  # how it says that the entry is not set
        return ""


def _may_need_custom_operators(model: ModelProto) -> bool:
    functions = {(function.domain, function.name) for function in model.functions}
    return any(
        node.domain not in _BUILT_IN_DOMAINS and (node.domain, node.op_type) not in functions
        for node in model._find(NodeProto)
    )


def _own_options(onnxruntime: Any, options: Any, model: ModelProto) -> Any:
    """Options that may be changed, or None. Lent buffers cannot be taken out of the caller's again."""
    if options is None:
        return onnxruntime.SessionOptions()
    # Only a session can copy options, and its copy leaves out providers and custom operators.
    has_providers = hasattr(options, "has_providers") and options.has_providers()  # none can be added before 1.23
    if has_providers or _may_need_custom_operators(model):
        return None
    empty = ModelProto(ir_version=8, opset_import=[{"version": 17}], graph={"name": "empty"})
    profiling, options.enable_profiling = options.enable_profiling, False  # or this session would leave a profile
    try:
        probe = onnxruntime.capi._pybind_state.InferenceSession(options, empty.SerializeToString(), False, False)
    finally:
        options.enable_profiling = profiling
    own = probe.session_options
    own.enable_profiling = profiling
    return own


def _write_files(skeleton: ModelProto, folder: str) -> Path:
    for nested in False, True:
        for location, buffer in lend(skeleton, nested=nested).items():
            Path(folder, location).write_bytes(buffer)
    path = Path(folder, "model.onnx")
    path.write_bytes(serialize(skeleton))
    return path


class _Token:
    """An attribute to hang a finalizer on. It is freed after the attributes that were set before it."""


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a forked child
        shutil.rmtree(folder, ignore_errors=True)


def to_onnxruntime(model: either.ModelProto | File, **session_arguments: Any) -> InferenceSession:
    """A session for a model of any size, as it is now, without serializing its weights.

    onnxruntime 1.31 and later reads aligned weights where they are, and copies the others. 1.24 to 1.30 copies them
    all from the model's memory. 1.20 to 1.23 is given a copy, which past 16 MiB is a folder of temporary files.

    Args:
        model: a model, or what `load` takes.
        session_arguments: those of `InferenceSession`, such as `providers` and `sess_options`; and those of `load`.
    """
    onnxruntime = require("onnxruntime", "onnxruntime", "to_onnxruntime")
    load_options = {name: session_arguments.pop(name) for name in _LOAD_OPTIONS if name in session_arguments}
    given = session_arguments.pop("sess_options", None)
    skeleton = copy.copy(as_model(model, **load_options))
    attach_data(external_tensors(skeleton), _data_folder(given))  # by our rule on paths, not by its own
    download(skeleton)
    own = _own_options(onnxruntime, given, skeleton)
    can_lend = hasattr(own, "add_external_initializers_from_files_in_memory")  # from 1.24
    lent = lend(skeleton, nested=False) if can_lend else {}  # it borrows for the main graph only
    if lent:
        own.add_external_initializers_from_files_in_memory(list(lent), list(lent.values()), [*map(len, lent.values())])
        own.add_session_config_entry(_BORROW, "1")
    options = own or given
    # An optimized model that is saved would go on naming the temporary files.
    if skeleton.ByteSize() <= (MAX_MESSAGE_SIZE if options.optimized_model_filepath else _MAX_SERIALIZED):
        session = onnxruntime.InferenceSession(skeleton.SerializeToString(), options, **session_arguments)
    else:
        folder = tempfile.mkdtemp(prefix="fastonnx-")
        try:
            path = _write_files(skeleton, folder)
            if own is not None and _data_folder(own):
                own.add_session_config_entry(_FOLDER, folder)
            session = onnxruntime.InferenceSession(path, options, **session_arguments)
        except BaseException:
            shutil.rmtree(folder)
            raise
        # set_providers reads the files again. They go after the native session, which on Windows keeps them in place.
        session._files = _Token()
        weakref.finalize(session._files, _remove_folder, folder, os.getpid())
    session._borrowed = lent, given  # onnxruntime holds bare pointers into both
    return session
