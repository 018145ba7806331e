"""The arguments that a layer holds, and their exact form in JSON."""

import base64
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from unspool_ir import FormatError, KindError


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where the layer's input number `index` goes among a function's arguments."""

    index: int


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Like `tf.nest.map_structure`, but it looks inside slices too."""
    if isinstance(value, slice):
        return slice(*map_leaves(function, [value.start, value.stop, value.step]))
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        if isinstance(value, list):
            return items
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def snapshot(value: Any) -> Any:
    """A copy that later changes to the caller's lists and arrays do not reach."""
    return map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, value)


def encode(value: Any) -> Any:
    """JSON from which `decode` gives the value back, with its types."""
    if isinstance(value, np.ndarray | np.generic):
        return {"array": _encode_array(np.asarray(value))}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    match value:
        case list():
            return [encode(item) for item in value]
        case tuple():
            return {"tuple": encode(list(value))}
        case dict():
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        case slice():
            return {"slice": encode([value.start, value.stop, value.step])}
        case range():
            return list(value)
        case bytes():
            return {"bytes": value.decode("latin-1")}
        case complex():
            return {"complex": [value.real, value.imag]}
        case Slot():
            return {"input": value.index}
        case tf.TensorShape():
            return {"shape": None if value.rank is None else value.as_list()}
        case tf.Tensor():
            return {"tensor": _encode_array(np.asarray(value))}
        case tf.DType() | np.dtype():
            return {"dtype": tf.as_dtype(value).name}
        case type() if issubclass(value, np.generic | int | float | complex):
            return {"dtype": tf.as_dtype(value).name}
    if value is Ellipsis:
        return {"ellipsis": None}
    raise KindError(
        f"An argument of type {type(value).__name__} cannot be saved. Use numbers, strings, "
        "arrays, dtypes and slices, or move the argument into a named function and lift that."
    )


def decode(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    try:
        ((tag, body),) = data.items()
        return _DECODERS[tag](body)
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(f"A saved argument is damaged: {str(data)[:80]}") from error


def _encode_array(array: Any) -> dict[str, Any]:
    dtype = tf.as_dtype(array.dtype)
    if dtype == tf.string:
        data = [encode(item) for item in array.ravel().tolist()]
        return {"dtype": dtype.name, "shape": list(array.shape), "data": data}
    text = base64.b64encode(array.tobytes()).decode()
    return {"dtype": dtype.name, "shape": list(array.shape), "data": text}


def _decode_array(body: dict[str, Any]) -> Any:
    dtype = tf.as_dtype(body["dtype"])
    if dtype == tf.string:
        return np.array(decode(body["data"]), object).reshape(body["shape"])
    flat = np.frombuffer(base64.b64decode(body["data"]), dtype.as_numpy_dtype)
    return flat.reshape(body["shape"])


def _decode_tensor(body: dict[str, Any]) -> Any:
    with tf.init_scope():
        return tf.constant(_decode_array(body))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "array": _decode_array,
    "bytes": lambda body: str(body).encode("latin-1"),
    "complex": lambda body: complex(*body),
    "dict": lambda body: dict(decode(body)),
    "dtype": tf.as_dtype,
    "ellipsis": lambda _: ...,
    "input": Slot,
    "shape": tf.TensorShape,
    "slice": lambda body: slice(*decode(body)),
    "tensor": _decode_tensor,
    "tuple": lambda body: tuple(decode(body)),
}
