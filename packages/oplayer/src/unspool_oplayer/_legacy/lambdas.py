"""`Lambda` layers, whose functions Keras 2 saved as Python bytecode."""

import base64
import inspect
import marshal
import math
import platform
import types
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from unspool_ir import FormatError
from unspool_oplayer import _private
from unspool_oplayer._allowed import OPT_IN
from unspool_oplayer._legacy.context import custom_object
from unspool_oplayer._lift import custom_function
from unspool_oplayer._traced import TracedLayer
from unspool_oplayer._values import decode, encode


class Lambda(TracedLayer):
    """Calls an old function. `function` and `mask` are each a name, or bytecode and its values."""

    def __init__(
        self, function: Any, mask: Any, arguments: Any, *, safe_mode: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(autocast=True, **kwargs)
        self._saved = {"function": function, "mask": mask, "arguments": arguments}
        self._function = _load(decode(function), self.name, safe_mode)
        self._mask = None if mask is None else _load(decode(mask), self.name + "_mask", safe_mode)
        self._arguments = decode(arguments)
        self.supports_masking = True

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        wanted = inspect.getfullargspec(self._function).args
        given = {"mask": mask, "training": training}
        extra = {key: value for key, value in given.items() if key in wanted}
        return self._function(inputs, **{**self._arguments, **extra})

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        symbolic = any(isinstance(x, keras.KerasTensor) for x in keras.tree.flatten(inputs))
        return None if self._mask is None or symbolic else self._mask(inputs, mask)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype_policy.name, **self._saved}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        keys = ("function", "mask", "arguments", "name", "dtype")
        safe_mode = not _private.unsafe_loading_allowed()
        return cls(**{key: config[key] for key in keys}, safe_mode=safe_mode)


keras.saving.register_keras_serializable("unspool")(Lambda)


def from_old_config(config: dict[str, Any], safe_mode: bool) -> Lambda:
    name = config["name"]
    replaced = custom_object(name) is not None
    return Lambda(
        encode(name if replaced else config["function"]),
        encode(config.get("mask")),
        encode({key: _argument(value) for key, value in config.get("arguments", {}).items()}),
        safe_mode=safe_mode,
        name=name,
        dtype=config["dtype"],
    )


def _argument(value: Any) -> Any:
    is_array = isinstance(value, dict) and value.get("type") == "ndarray"
    return np.array(value["value"]) if is_array else value


def _load(saved: Any, name: str, safe_mode: bool) -> Any:
    if isinstance(saved, str):
        return custom_function(saved)
    if custom_object(name) is not None:
        return custom_function(name)
    remedy = f"Pass the function as custom_objects={{{name!r}: ...}}."
    if safe_mode:
        raise FormatError(
            f"A Lambda layer holds Python bytecode, which is not run. {remedy} {OPT_IN}"
        )
    text, defaults, closure = saved
    try:
        code = marshal.loads(base64.decodebytes(text.encode("ascii")))
        if not _starts_like_ours(code):
            raise ValueError("unknown opcodes")
    except (EOFError, SystemError, TypeError, ValueError) as error:
        raise FormatError(
            f"The bytecode is not that of Python {platform.python_version()}. {remedy}"
        ) from error
    names = {"K": _private.old_backend(), "backend": _private.old_backend(), "keras": keras}
    names |= {"math": math, "np": np, "numpy": np, "tensorflow": tf, "tf": tf}
    names |= {key: found for key in _names_in(code) if (found := custom_object(key)) is not None}
    cells = tuple(map(types.CellType, closure or ()))
    return types.FunctionType(code, names, None, tuple(defaults or ()), cells)


def _starts_like_ours(code: Any) -> bool:
    """The file does not say which Python wrote it, and another's bytecode can crash this one."""
    resume = _starts_like_ours.__code__.co_code[0]
    return isinstance(code, types.CodeType) and resume in code.co_code[:64:2]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
