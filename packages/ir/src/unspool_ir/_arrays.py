"""Users' numbers, checked and made into arrays."""

import math
import operator
from typing import Any

import numpy as np

from unspool_ir._errors import ArgumentError, KindError, ShapeError
from unspool_ir._graph import Array, Kind, Shape

_ALIGNMENT = 64  # TensorFlow copies a fed buffer that is aligned to less.
MAX_SIZE = 2**40  # Beyond any memory, and far from where counts of bytes overflow.
_KINDS: dict[str, Kind] = {"b": "bool", "i": "int", "u": "int", "f": "float"}


def as_array(value: Any, what: str) -> Array:
    """`value` as an array of booleans, integers or floats."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ShapeError(
            f"{what} is ragged. Pad it into one array and pass lengths= or mask="
        ) from error
    if array.dtype.kind not in _KINDS and array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in _KINDS:
        found = f"{type(value).__name__} of dtype {array.dtype}"
        raise KindError(f"{what} must hold booleans, integers or floats, but is a {found}")
    if isinstance(value, np.ma.MaskedArray) and np.ma.getmaskarray(value).any():
        raise KindError(f"{what} is a masked array. Pass its data, and mark gaps with mask=")
    return array


def kind_of(dtype: Any) -> Kind:
    try:
        return _KINDS[np.dtype(dtype).kind]
    except (KeyError, TypeError):
        raise KindError(f"dtype must be a boolean, integer or float type, not {dtype!r}") from None


def as_int(value: Any, what: str, minimum: int | None = None) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise KindError(f"{what} must be an integer, not {value!r}") from None
    if minimum is not None and number < minimum:
        raise ArgumentError(f"{what} must be at least {minimum}, not {number}")
    return number


def as_ints(values: Any, what: str, minimum: int | None = None) -> Shape:
    """One integer or several, as a tuple."""
    several = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
    return tuple(as_int(value, what, minimum) for value in (values if several else [values]))


def as_shape(shape: Any) -> Shape:
    sizes = as_ints(shape, "each size in a shape", minimum=1)
    if math.prod(sizes) > MAX_SIZE:
        raise ShapeError(f"shape {sizes} is beyond the limit of 2**40 elements")
    return sizes


def as_pair(sizes: Any, what: str) -> Shape:
    """A size for each axis of an image, from one for both or from two."""
    pair = as_ints(sizes, what, minimum=1)
    if len(pair) not in (1, 2):
        raise ArgumentError(f"{what} must be one size or two, not {sizes}")
    return pair * (2 // len(pair))


def frozen(values: Array, dtype: Any = None) -> Array:
    """An aligned, read-only copy."""
    dtype = np.dtype(dtype or values.dtype)
    memory = np.empty(values.size * dtype.itemsize + _ALIGNMENT, np.uint8)
    copy = np.ndarray(values.shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = values
    copy.flags.writeable = memory.flags.writeable = False
    return copy


def as_seed(seed: Any) -> int:
    """`seed` as an int64. None draws one from NumPy's global generator."""
    if seed is None:
        return int(np.random.randint(2**63, dtype=np.int64))
    return (as_int(seed, "seed") + 2**63) % 2**64 - 2**63
