"""Lossless compression of arrays into JSON text. `packing.js` is the decoder."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def pack_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Compress the arrays of `entries` under "arrays", and copy the rest under "plain"."""
    arrays = {name: value for name, value in entries.items() if isinstance(value, np.ndarray)}
    return {
        "plain": {name: value for name, value in entries.items() if name not in arrays},
        "arrays": {name: _pack_array(value) for name, value in arrays.items()},
    }


def _pack_array(array: np.ndarray) -> dict[str, str]:
    """Dictionary-encode `array`: "repeats" is 0 at a first occurrence, else a one-based index."""
    distinct, first_indices, inverse = np.unique(array, return_index=True, return_inverse=True)
    order = np.argsort(first_indices)
    repeats = np.argsort(order)[inverse] + 1
    repeats[first_indices] = 0
    return {
        "distinct": _compress_array(distinct[order], "<f8"),
        "repeats": _compress_array(repeats, "<u4"),
    }


def _compress_array(array: np.ndarray, dtype: str) -> str:
    """Byte-shuffle, deflate and Base64-encode. Bytes of equal significance compress well."""
    planes = array.astype(dtype).view(np.uint8).reshape(-1, np.dtype(dtype).itemsize).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 4)).decode()
