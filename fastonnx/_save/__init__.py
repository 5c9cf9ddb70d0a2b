"""Saving models and tensors, in three steps: plan what goes where, write temporary files, and commit them."""

from __future__ import annotations

from collections.abc import Callable

from fastonnx._load.loading import File, StrPath, load_model_from_string
from fastonnx._load.progress import Advance
from fastonnx._load.text_formats import format_of
from fastonnx._save.commit import commit, remove_superseded, write, write_beside_stream
from fastonnx._save.plan import Options, Plan, make_plan
from fastonnx._save.staging import Staging
from fastonnx._save.target import Target
from fastonnx._schema import either
from fastonnx._schema.messages import ModelProto, TensorProto

Progress = Callable[[int], Advance]  # is given the number of bytes to write


def save_model(
    proto: either.ModelProto | bytes,
    f: File,
    format: str | None = None,
    *,
    save_as_external_data: bool | None = None,
    all_tensors_to_one_file: bool = True,
    location: StrPath | None = None,
    size_threshold: int = 1024,
    convert_attribute: bool = False,
    align: bool = False,
    max_shard_size: int | None = None,
) -> None:
    """Write a model, without changing it. A path holds the old model or the new one at every moment.

    Args:
        proto: a model, or its bytes.
        f: a path or a binary file object.
        format: "protobuf", "textproto", "json" or "onnxtxt". By default the extension decides.
        save_as_external_data: True moves tensors to data files, and False keeps them inline. By default a model that
            is saved over its own path keeps its layout, and any other is inline unless that would pass 2 GiB.
        all_tensors_to_one_file: if False, each tensor that moves out gets a file of its own.
        location: the data file, relative to the model's folder. By default `<model file>.data`.
        size_threshold: tensors of fewer bytes stay inline.
        convert_attribute: move out the tensors in attributes too, not only initializers.
        align: put inline payloads on the alignment of their elements.
        max_shard_size: split the data into files of at most this many bytes. Implies `save_as_external_data`.
    """
    options = Options(
        save_as_external_data=save_as_external_data,
        all_tensors_to_one_file=all_tensors_to_one_file,
        location=location,
        size_threshold=size_threshold,
        convert_attribute=convert_attribute,
        align=align,
        max_shard_size=max_shard_size,
    )
    model = load_model_from_string(proto) if isinstance(proto, bytes) else ModelProto._accept(proto)
    save_message(model, f, format, options)


def save_tensor(proto: either.TensorProto, f: File, format: str | None = None) -> None:
    """Write one tensor as it is, to a path or a binary file object."""
    save_message(TensorProto._accept(proto), f, format, Options())


def save_message(
    message: ModelProto | TensorProto, f: File, format: str | None, options: Options, progress: Progress | None = None
) -> Plan:
    options, target = options.checked(), Target(f)
    format = format or format_of(target.name)
    if target.path is None or target.is_stream:
        plan = make_plan(message, target, format, options)
        write_beside_stream(plan, target, progress and progress(plan.size))
        return plan
    with Staging(target.path) as staging:  # held while planning too, since the plan counts on the files that are there
        plan = make_plan(message, target, format, options)
        tidies = staging.has_leftovers or options.save_as_external_data
        old_locations = plan.destination.old_locations if plan.destination and tidies else set()
        commit(staging, target.path, write(staging, target.path, plan, progress and progress(plan.size)))
        if tidies:
            remove_superseded(staging, plan, old_locations, options)
    return plan
