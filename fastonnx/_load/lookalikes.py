"""Name the other kinds of file that get mistaken for a model."""

from __future__ import annotations

import re

from fastonnx._core.message.api import Message
from fastonnx._core.storage.source import Payload
from fastonnx._schema.messages import ModelProto
from fastonnx._tensor.folders import IS_LFS_POINTER, LFS_POINTER
from fastonnx.errors import DecodeError

HEAD_SIZE = 512  # a tar archive's mark is at byte 257
BINARY = "protobuf"
_BOM = b"\xef\xbb\xbf"
_CONTAINERS = {
    b"GGUF": "a GGUF file",
    b"PK\x03\x04": "a zip archive",
    b"\x93NUMPY": "a numpy file",
    b"\x89HDF": "an HDF5 file",
}
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# Patterns for the start of a file. They are compiled only when a load fails.
_OTHER_FILES = {
    rb".{257}ustar(?:\x0000|  \x00)": "It is a tar archive: unpack it, and load the model inside.",
    rb".{4}ORTM": "It is an .ort file, onnxruntime's own format: use the .onnx model it was converted from.",
    rb".{4}TFL3": "It is a TensorFlow Lite model: convert it to ONNX first.",
    rb"PK\x03\x04": "It is a zip archive, perhaps a PyTorch checkpoint: unpack it, or export the model to ONNX.",
    rb"\x1f\x8b": "It is gzip-compressed: decompress it, or load gzip.open(path).",
    rb"BZh[1-9]1AY": "It is bzip2-compressed: decompress it, or load bz2.open(path).",
    rb"\xfd7zXZ\x00": "It is xz-compressed: decompress it, or load lzma.open(path).",
    rb"\x28\xb5\x2f\xfd": "It is zstd-compressed: decompress it.",
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "It is UTF-32 text: save it as UTF-8.",
    rb"\xff\xfe|\xfe\xff|\x00?(?:[\t-~]\x00){8}": "It is UTF-16 text: save it as UTF-8.",
}
# Other protobuf messages, which may parse as a model with unknown fields and no graph.
_OTHER_MESSAGES = {
    # Its dimensions, one by one or packed, and then its data type.
    rb"(?:(?:\x08%b)*|\x0a[\x01-\x10][^\x0a].{0,15}?)\x10[\x01-\x20]" % _VARINT: (
        "It is one tensor: open it with fastonnx.load_tensor."
    ),
    # A node, with its name and then its operator.
    rb"\x0a%b\x0a%b[ -~]+\x12" % (_VARINT, _VARINT): "It is a TensorFlow graph: convert it to ONNX first.",
    # The schema's version, and a graph that starts with its description.
    rb"\x08\x01\x12%b\x0a" % _VARINT: "It is a TensorFlow SavedModel: convert it to ONNX first.",
}
_MODEL_FIELD = rb"(?:ir_?version|producer_?name|graph|opset_?import)"
_TEXT_STARTS = {
    rb"%b[:{]" % _MODEL_FIELD: "textproto",
    rb'\{"(?:%b|doc_?string|domain|functions)"' % _MODEL_FIELD: "json",
    rb"<%b:" % _MODEL_FIELD: "onnxtxt",
}


def _first_match(patterns: dict[bytes, str], head: bytes, flags: int = 0) -> str | None:
    return next((found for pattern, found in patterns.items() if re.match(pattern, head, re.DOTALL | flags)), None)


def weights_format(head: bytes) -> str | None:
    """The kind of container that a file of weights is, from its first bytes."""
    if head[4:10] == b'\0\0\0\0{"':
        return "a safetensors file"
    return next((kind for start, kind in _CONTAINERS.items() if head.startswith(start)), None)


def identify(head: bytes) -> str | None:
    """A sentence on what a file that failed to decode is, from its first bytes."""
    text = head.removeprefix(_BOM).lstrip().lower()
    if text.startswith(LFS_POINTER):
        return IS_LFS_POINTER
    if text.startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        return "It is an HTML page: download the file itself, not the page that shows it."
    if sentence := _first_match(_OTHER_FILES, head):
        return sentence
    if kind := weights_format(head):
        return f"It is {kind}, which holds weights but no ONNX graph."
    return None


def text_format(head: bytes) -> str | None:
    """Which text form a model is in, by its first field."""
    lines = (line.partition(b"#")[0] for line in head.removeprefix(_BOM).splitlines())
    return _first_match(_TEXT_STARTS, b"".join(b"".join(lines).split()), re.IGNORECASE)


def _subject(file: str | None) -> str:
    return "The data" if file is None else repr(file)


def explain(error: DecodeError, head: bytes, cls: type[Message] = ModelProto, tried: str = BINARY) -> None:
    """Make an error say what the file is instead, if its first bytes tell. `tried` is the format that failed."""
    subject, is_model = _subject(error.file), cls is ModelProto
    if kind := identify(head):
        error.args = (f"{subject} is not {'ONNX' if tried == BINARY else f'readable as {tried}'}. {kind}",)
    elif is_model and (format := text_format(head)) and format != tried:
        error.args = (f"{subject} is a model in a text form: load it with format={format!r}.",)
    elif is_model and (kind := _first_match(_OTHER_MESSAGES, head)):
        error.args = (f"{subject} is not an ONNX model. {kind}",)
    elif tried != BINARY and head.startswith(b"\x08"):
        error.args = (f"{subject} is binary, not {tried}: load it with format={BINARY!r}.",)
    else:
        return
    error.expected = error.actual = None


def refuse_other_message(message: Message) -> None:
    """Raise if what parsed as a model is another kind of message. A model that only lacks its graph passes."""
    if type(message) is ModelProto and not message.HasField("graph"):
        source = message._source
        if kind := _first_match(_OTHER_MESSAGES, bytes(Payload(source).part(0, HEAD_SIZE))):
            raise DecodeError(f"{_subject(source.name)} is not an ONNX model. {kind}", file=source.name)
