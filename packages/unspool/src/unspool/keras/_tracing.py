"""Turns a function of tensors into equations, by way of its TensorFlow graph.

So every activation, cell and op means just what the installed Keras computes for it.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import unspool_ir as us
from unspool.keras._calls import noting_calls
from unspool.keras._formulas import formula_of
from unspool.keras._private import Call, mask_of, set_mask
from unspool.keras._structure import RULES
from unspool.keras._values import SHARED, Refusal, Value, aligned, kind_of_dtype, refuse_axis
from unspool_ir.compiler import constant

Weights = Mapping[int, us.Param]
"""The `Param` for each Keras weight, by the `id` of its variable's handle."""

_COPIES = frozenset({"EnsureShape", "Identity", "IdentityN", "ReadVariableOp", "Snapshot"})
_TRIAL_SIZES = (2, 3)  # Of the batch and of time.


def translate(
    function: Callable[..., Any],
    args: Any,
    weights: Weights,
    factors: Mapping[int, us.Signal] | None = None,
    layers: Sequence[Any] = (),
    run: Callable[..., Any] | None = None,
) -> Any:
    """`function(*args)`, with a `Value` in place of each tensor, masks included.

    Args:
        factors: What to use in place of a signal, by its `id`, where it meets a matrix.
        layers: Layers that `function` may call, and whose ops are not to be read.
        run: What converts a call of one of `layers`, given the layer and its arguments.
    """
    leaves = keras.tree.flatten(args)
    fed = [v for x in leaves if isinstance(x, Value) for v in (x, x.mask) if v is not None]
    results: list[Any] = []

    def traced(*tensors: Any) -> None:
        remaining = iter(tensors)

        def tensor_for(leaf: Any) -> Any:
            if not isinstance(leaf, Value):
                return leaf
            tensor = next(remaining)
            set_mask(tensor, None if leaf.mask is None else next(remaining))
            return tensor

        returned = function(*keras.tree.map_structure(tensor_for, args))
        results.append(keras.tree.map_structure(tf.convert_to_tensor, returned))

    def specs(sizes: Sequence[int | None]) -> list[Any]:
        return [tf.TensorSpec([*sizes[: v.leading], *v.signal.shape], v.dtype) for v in fed]

    def graph_for(sizes: Sequence[int | None]) -> Any:
        return tf.function(traced, autograph=False).get_concrete_function(*specs(sizes)).graph

    try:
        with noting_calls(layers) as calls:
            graph = graph_for((None, None))
    except (TypeError, ValueError, NotImplementedError) as error:
        found = ", ".join(str(spec.shape) for spec in specs((None, None)))
        raise Refusal(
            f"Keras cannot call it on {found}. It needs a fixed length, or other features"
        ) from error
    reader = _Reader(graph, fed, weights, factors or {})
    if run is not None:
        reader.delegate(calls, run)

    def value_for(tensor: Any) -> Value:
        mask = mask_of(tensor)
        return replace(reader.value(tensor), mask=None if mask is None else reader.value(mask))

    values = keras.tree.map_structure(value_for, results[-1])
    if any(op.type == "Shape" for op in graph.get_operations()):
        # Open sizes all look alike, so only known ones show a reshape that trades rows for steps.
        with contextlib.suppress(TypeError, ValueError):  # A stateful layer has its own batch size.
            graph_for(_TRIAL_SIZES)
        _check_leading(keras.tree.flatten(values), keras.tree.flatten(results[-1]))
    return values


def _check_leading(values: Sequence[Value], trials: Sequence[Any]) -> None:
    for value, tensor in zip(values, trials):
        for axis in range(value.leading if tensor.shape.rank else 0):
            if tensor.shape[axis] not in (None, _TRIAL_SIZES[axis]):
                refuse_axis(axis)


def _typed(value: Value, dtype: Any) -> Value:
    """`value` as a tensor of `dtype` holds it. Equations have no narrow integers to wrap around."""
    if dtype == tf.resource:
        return value
    if dtype.is_integer and dtype.size < 4:
        value = value.holding((value.signal - dtype.min) % 256**dtype.size + dtype.min)
    return replace(value, dtype=dtype)


class _Reader:
    """Translates the tensors that are asked for, and no others."""

    def __init__(
        self, graph: Any, fed: list[Value], weights: Weights, factors: Mapping[int, us.Signal]
    ) -> None:
        self._values = {x.name: v.holding(v.signal) for x, v in zip(graph.inputs, fed)}
        self._captured = {inner.name: outer for outer, inner in graph.captures}
        self._weights, self._factors = weights, factors
        self._graph = graph
        self._delegated: dict[str, tuple[Call, Callable[..., Any]]] = {}

    def delegate(self, calls: Sequence[Call], run: Callable[..., Any]) -> None:
        """Leaves the outputs of these calls to `run`."""
        self._delegated = {
            y.name: (call, run) for call in calls for y in call.outputs if y.graph is self._graph
        }

    def factor(self, x: us.Signal) -> us.Signal:
        return self._factors.get(id(x), x)

    def number(self, tensor: Any) -> Any:
        known = tf.get_static_value(self._captured.get(tensor.name, tensor))
        if known is None:
            raise Refusal("its axes or sizes are computed from data")
        return np.asarray(known)

    def value(self, tensor: Any) -> Value:
        if tensor.name not in self._values and tensor.name in self._delegated:
            self._follow(*self._delegated[tensor.name])
        if tensor.name not in self._values:
            made = self._made(tensor)
            if isinstance(made, list):
                self._values |= {y.name: value for y, value in zip(tensor.op.outputs, made)}
            else:
                self._values[tensor.name] = _typed(made, tensor.dtype)
        return self._values[tensor.name]

    def _follow(self, call: Call, run: Callable[..., Any]) -> None:
        args, kwargs = keras.tree.map_structure(
            lambda x: self.value(x) if tf.is_symbolic_tensor(x) else x, (call.args, call.kwargs)
        )
        results = keras.tree.flatten(run(call.operation, *args, **kwargs))
        for y, value in zip(call.outputs, results, strict=True):
            self._values[y.name] = value.holding(value.signal)  # Keras's own ops give the mask.

    def _made(self, tensor: Any) -> Value | list[Value]:
        op = tensor.op
        if tensor.dtype == tf.resource:
            param = self._weights.get(id(self._captured.get(tensor.name)))
            if param is None:
                raise Refusal("it reads a variable that is not a float weight of the model")
            if any(user.type.startswith("Assign") for user in tensor.consumers()):
                raise Refusal("it changes a variable that it reads")
            return Value(us.asarray(param), SHARED, tensor.dtype)
        kind = kind_of_dtype(tensor.dtype)
        if op.type == "Const" or tensor.name in self._captured:
            numbers = self.number(tensor)
            numbers = numbers.astype("float64") if kind == "float" else numbers
            return Value(constant(numbers, kind), SHARED, tensor.dtype)
        if op.type in _COPIES:
            return self.value(op.inputs[tensor.value_index])
        if op.type == "Cast":
            x = self.value(op.inputs[0])
            return x.holding(us.astype(x.signal, kind))
        if op.type == "Fill":
            return self._filled(tensor)
        if op.type in RULES:
            return RULES[op.type](op, self)
        if formula := formula_of(op):
            signals, like = aligned([self.value(x) for x in op.inputs])
            return like.holding(formula(*signals))
        if (known := tf.get_static_value(tensor)) is not None:
            return Value(constant(known, kind), SHARED, tensor.dtype)
        raise Refusal(f"it uses the TensorFlow op {op.type}, which has no equation")

    def _filled(self, tensor: Any) -> Value:
        """One number in a shape whose open sizes are those of the batch and of time."""
        shape, x = tensor.shape.as_list(), self.value(tensor.op.inputs[1])
        leading = shape.count(None)
        if x.leading or leading > 2 or None in shape[leading:]:
            raise Refusal("its axes or sizes are computed from data")
        backward = any(value.backward for value in self._values.values())
        return Value(us.broadcast_to(x.signal, shape[leading:]), leading, tensor.dtype, backward)
