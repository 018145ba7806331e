"""Repeats the calls that an old file recorded."""

import operator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from unspool_ir import FormatError
from unspool_oplayer._legacy.context import Context, Part
from unspool_oplayer._legacy.masks import MERGES, MaskOf
from unspool_oplayer._legacy.stand_ins import TimeMajor
from unspool_oplayer._lift import Member, apply_as_layer, tensorflow_function
from unspool_oplayer._values import leaves, map_leaves

FUNCTION_LAYERS = frozenset(
    {"ClassMethod", "InstanceMethod", "InstanceProperty", "SlicingOpLambda", "TFOpLambda"}
)
_COMPARISONS = ("__operators__.eq", "__operators__.ne")
_KEEP_DTYPE = (
    *MERGES,
    *(keras.layers.Cropping1D, keras.layers.Cropping2D, keras.layers.RepeatVector),
    *(keras.layers.ZeroPadding1D, keras.layers.ZeroPadding2D),
)


def unwrap_single(value: Any) -> Any:
    """Keras 2 wrote a lone tensor as a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def call_function(
    spec: dict[str, Any], first: Any, kwargs: dict[str, Any], name: str, context: Context
) -> Any:
    """Calls a layer that stood for a TensorFlow function, an operator or a method."""
    kind, config = spec["class_name"], spec["config"]
    if kind == "ClassMethod":
        return apply_as_layer(Member(config["method_name"]), first, kwargs["kwargs"], name)
    if kind in ("InstanceMethod", "InstanceProperty"):
        args = [first, *kwargs.get("args", [])]
        return apply_as_layer(Member(config["attr_name"]), args, kwargs.get("kwargs", {}), name)
    function = tensorflow_function(config["function"], safe_mode=context.safe_mode)
    kwargs = {key: _argument(key, value) for key, value in kwargs.items() if key != "name"}
    if config["function"].endswith("getitem"):
        index = _index(kwargs["slice_spec" if "slice_spec" in kwargs else "key"])
        return apply_as_layer(operator.getitem, [first, index], {}, name)
    tensors = [leaf for leaf in leaves([first, kwargs]) if isinstance(leaf, keras.KerasTensor)]
    if not tensors or (config["function"] in _COMPARISONS and not kwargs):
        raise FormatError(
            f"Keras 2 did not save all the operands of tf.{config['function']}, so no version "
            "can rebuild the call. Build the model from its code, and use `load_weights`."
        )
    try:
        return apply_as_layer(function, [first], kwargs, name)
    except (AttributeError, TypeError, ValueError):
        # The file has no dtypes for constants, and TensorFlow guesses one for a first operand.
        if all(isinstance(leaf, keras.KerasTensor) for leaf in leaves(first)):
            raise
        return apply_as_layer(function, [_typed(first, tensors[0].dtype)], kwargs, name)


def _argument(key: str, saved: Any) -> Any:
    """Dtypes were saved by name, which not every function accepts."""
    is_dtype = isinstance(saved, str) and key.endswith(("dtype", "out_type", "output_type"))
    return tf.as_dtype(saved) if is_dtype else saved


def _index(saved: Any) -> Any:
    if isinstance(saved, dict):
        return slice(saved["start"], saved["stop"], saved["step"])
    return tuple(map(_index, saved)) if isinstance(saved, list) else saved


def _typed(value: Any, dtype: str) -> Any:
    """`value` with each part that holds no tensor made an array of `dtype`."""
    if not any(isinstance(leaf, keras.KerasTensor) for leaf in leaves(value)):
        return np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype)
    return [_typed(item, dtype) for item in value] if isinstance(value, list) else value


def call_layer(part: Part, first: Any, kwargs: dict[str, Any], context: Context) -> Any:
    layer = part.layer
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional | TimeMajor):
        return _call_recurrent(layer, first, kwargs, context)
    if isinstance(layer, keras.layers.Attention) and part.config.get("causal"):
        kwargs["use_causal_mask"] = True
    for key in ("mask", "attention_mask"):
        if key in kwargs:
            kwargs[key] = _as_tensor(kwargs[key], first)
    dtypes = {leaf.dtype for leaf in leaves(first) if isinstance(leaf, keras.KerasTensor)}
    if isinstance(layer, _KEEP_DTYPE) and len(dtypes) == 1 and "float" not in min(dtypes):
        layer.dtype_policy = min(dtypes)  # Keras 3 declares their outputs in the policy's dtype.
    if isinstance(layer, MERGES):
        return layer([_as_tensor(operand, first) for operand in first], **kwargs)
    return layer(unwrap_single(first), **kwargs)


def _as_tensor(value: Any, inputs: Any) -> Any:
    """A constant as a tensor of the model, which Keras 3 can save and mix with other tensors."""
    if any(isinstance(leaf, keras.KerasTensor) for leaf in leaves(value)):
        return value
    anchor = next(leaf for leaf in leaves(inputs) if isinstance(leaf, keras.KerasTensor))
    array = np.asarray(value)
    constant = _typed(value, anchor.dtype) if array.dtype.kind == "f" else array
    name = f"constant_{keras.backend.get_uid('unspool_constant')}"
    return apply_as_layer(tf.identity_n, [[constant, anchor]], {}, name)[0]


def _call_recurrent(layer: Any, first: Any, kwargs: dict[str, Any], context: Context) -> Any:
    """Keras 2 passed the initial states in one list with the sequences."""
    sequences, *states = keras.tree.flatten(first)
    if "initial_state" in kwargs:
        given = kwargs["initial_state"]
        listed = given if isinstance(given, list) else [given]
        states = keras.tree.flatten([_as_tensor(state, first) for state in listed])
    if states:
        cell = getattr(layer, "cell", None)
        stacked = isinstance(cell, keras.layers.StackedRNNCells)
        sizes = map_leaves(int, layer.cell.state_size) if stacked else states
        kwargs["initial_state"] = keras.tree.pack_sequence_as(sizes, states)
        if context.masked and "mask" not in kwargs:
            # Keras 3 passes on the mask of the sequences only when they are the only tensor.
            kwargs["mask"] = MaskOf()(sequences)
    return layer(sequences, **kwargs)
