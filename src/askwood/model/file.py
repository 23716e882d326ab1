"""Loading and validating a model file. See docs/file-format.md."""

import io
import json
import math
import os
import zipfile
import zlib
from dataclasses import fields
from typing import Any, TypedDict

import msgspec
import numpy as np

from askwood.model.model import Model
from askwood.model.serialization import (
    EXTRAS_PREFIX,
    FORMAT_VERSION,
    HEADER_MEMBER,
    MODEL_KEYS,
    TREE_KEYS,
    migrate_format_1,
    to_field_names,
    write_archive,
)
from askwood.model.trees import Trees
from askwood.model.validation import CorruptModelError, check_invariant, check_model
from askwood.utils.errors import AskwoodError
from askwood.utils.files import PathLike
from askwood.utils.limits import MAX_HEADER_BYTES, MAX_MODEL_BYTES, check_limit

MODEL_FILE = "model.askwood"  # in an output directory
MAX_COMPRESSION_RATIO = 1032  # the highest that deflate can reach
READ_CHUNK_BYTES = 1 << 22
# The exceptions that the zip and JSON readers raise on malformed input.
DECODING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


class ArrayLayout(TypedDict):
    dtype: str
    shape: list[int]


def dump_model_bytes(model: Model) -> bytes:
    """Return the bytes that `model.save` writes."""
    buffer = io.BytesIO()
    write_archive(buffer, *model.redact().serialize())
    return buffer.getvalue()


def resolve_model_path(path: PathLike) -> PathLike:
    """Return the model file in an output directory, or `path` itself if it is not a directory."""
    return os.path.join(path, MODEL_FILE) if os.path.isdir(path) else path


def load(path: PathLike) -> Model:
    """Load a saved model.

    The file holds no code, and every index in it is validated.

    Parameters
    ----------
    path : str or path-like
        A model file of any format version, or an output directory of `learn` or `identify`.

    Returns
    -------
    Model
        The model.

    Raises
    ------
    AskwoodError
        If the file is unreadable or corrupt, or was saved by a newer askwood.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeRegressor().fit({"age": [20, 30, 40, 50]}, [1, 1, 3, 3])
    >>> tree.model_.save("ages.askwood")
    >>> askwood.load("ages.askwood").predict({"age": 45}).tolist()
    [3.0]
    """
    path = resolve_model_path(path)
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise AskwoodError(f"Cannot open the model {path}: {error.strerror}.") from error
    return _read_archive(file, os.fstat(file.fileno()).st_size, path)


def load_model_bytes(content: bytes, name: str) -> Model:
    """Open the result of `dump_model_bytes`. Errors refer to it as `name`."""
    return _read_archive(io.BytesIO(content), len(content), name)


def _read_archive(file: Any, file_size: int, path: PathLike) -> Model:
    try:
        with file, zipfile.ZipFile(file) as archive:
            _check_sizes(archive, file_size, path)
            return _read_model(archive, path)
    except AskwoodError:
        raise
    except MemoryError as error:
        raise AskwoodError(
            f"There is not enough memory to open {path}. Free some, or use a smaller model."
        ) from error
    except (CorruptModelError, *DECODING_ERRORS) as error:
        reason = f" ({error})" if isinstance(error, CorruptModelError) else ""
        hint = "Use another copy, or make it again with 'askwood learn'."
        if not (reason or str(path).endswith(".askwood")):
            hint = "Pass the .askwood file first, and any table after it."
        raise AskwoodError(
            f"{path} is damaged or is not an askwood model{reason}. {hint}"
        ) from error


def _check_sizes(archive: zipfile.ZipFile, file_size: int, path: PathLike) -> None:
    entries = archive.infolist()
    methods = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
    check_invariant(all(entry.compress_type in methods for entry in entries), "unknown compression")
    hint = "Train a model with fewer or smaller trees."
    unpacked_size = sum(entry.file_size for entry in entries)
    check_limit(f"unpacked bytes in {path}", unpacked_size, MAX_MODEL_BYTES, hint)
    header_size = archive.getinfo(HEADER_MEMBER).file_size
    check_limit(f"bytes in the header of {path}", header_size, MAX_HEADER_BYTES, hint)
    check_invariant(
        unpacked_size <= MAX_COMPRESSION_RATIO * file_size,
        "the declared size exceeds deflate's ratio",
    )


def _read_model(archive: zipfile.ZipFile, path: PathLike) -> Model:
    header = _read_header(archive, path)
    layouts = _convert_value(header.pop("arrays"), dict[str, ArrayLayout])
    arrays = {name: _read_array(archive, name, **layout) for name, layout in layouts.items()}
    check_invariant(header.keys() == MODEL_KEYS.keys(), "the header has missing or unknown keys")
    _check_texts(header["texts"])
    field_types = {field.name: field.type for field in fields(Model)}
    values = to_field_names(header, MODEL_KEYS)
    model = Model(
        trees=Trees(**{field_name: arrays[key] for key, field_name in TREE_KEYS.items()}),
        base=arrays["base"],
        extras={
            name.removeprefix(EXTRAS_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(EXTRAS_PREFIX)
        },
        **{name: _convert_value(value, field_types[name]) for name, value in values.items()},
    )
    check_model(model)
    return model


def _read_header(archive: zipfile.ZipFile, path: PathLike) -> dict[str, Any]:
    """Return the header in the current format, without its `format` key."""
    with archive.open(HEADER_MEMBER) as member:
        # Not msgspec.json, which rejects the Infinity that a level may be.
        header = json.loads(member.read(archive.getinfo(HEADER_MEMBER).file_size))
    json.dumps(header, ensure_ascii=False).encode()  # rejects lone surrogates
    version = _convert_value(header["format"], int)
    if version > FORMAT_VERSION:
        raise AskwoodError(f"{path} was saved by a newer askwood. Upgrade askwood to open it.")
    if version == 1:
        header = migrate_format_1(header)
    check_invariant(header.pop("format") == FORMAT_VERSION, "an unknown format")
    return header


def _read_array(archive: zipfile.ZipFile, name: str, dtype: str, shape: list[int]) -> np.ndarray:
    check_invariant(
        dtype[:2] in ("|b", "|u", "|i", "<u", "<i", "<f", "<U"), f"{name} has an unknown type"
    )
    size = math.prod(shape) * np.dtype(dtype).itemsize
    check_invariant(size == archive.getinfo(name).file_size, f"{name} has the wrong size")
    array = np.empty(shape, dtype)
    content = array.reshape(-1).view(np.uint8)
    with archive.open(name) as member:
        for start in range(0, size, READ_CHUNK_BYTES):
            chunk = content[start : start + READ_CHUNK_BYTES]
            chunk[:] = np.frombuffer(member.read(len(chunk)), np.uint8).reshape(len(chunk))
    return array


def _check_texts(texts: Any) -> None:
    for key, text in _convert_value(texts, dict).items():
        _convert_value(text, dict[str, str] if key in ("outcomes", "words") else str)


def _convert_value(value: Any, expected_type: Any) -> Any:
    try:
        return msgspec.convert(value, expected_type)
    except msgspec.ValidationError as error:
        raise CorruptModelError(f"the header is invalid: {error}") from error
