"""Follows a Keras model's calls, and writes the equations of each."""

from dataclasses import replace
from typing import Any

import keras
from keras import layers

import unspool_ir as us
from unspool.keras import _recurrent
from unspool.keras._ends import WithEnds
from unspool.keras._layer import Layer
from unspool.keras._private import calls_of
from unspool.keras._tracing import Weights, translate
from unspool.keras._values import ROWS, STEPS, Refusal, Value, kind_of_dtype, same_direction
from unspool_ir.compiler import Rate, current_builder, index_of, rate_of

_RECURRENT = (layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN)


def is_functional(operation: Any) -> bool:
    return isinstance(operation, keras.Model) and isinstance(operation, keras.Function)


def _is(operation: Any, *classes: Any) -> bool:
    """Whether it is one of these layers, or a subclass that computes the same."""
    return any(isinstance(operation, c) and type(operation).call is c.call for c in classes)


class Walker:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def run(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        """What a layer, a model or an op of Keras gives for these `Value`s."""
        try:
            results = self._results(operation, args, kwargs)
        except (Refusal, us.ShapeError, us.KindError) as error:
            raise us.ArgumentError(
                f"cannot convert {operation.name!r} ({type(operation).__name__}): {error.reason}"
            ) from error.__cause__
        builder = current_builder()
        for value in keras.tree.flatten(results):
            builder.name(index_of(value.signal), builder.scope + operation.name)
        return results

    def _results(self, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if all(mask is None for mask in keras.tree.flatten(kwargs.get("mask"))):
            kwargs.pop("mask", None)
        if kwargs.pop("training", False):
            raise Refusal("it is called with training=True, whereas a net is told on each call")
        if isinstance(operation, keras.Sequential) or is_functional(operation):
            return self._model(operation, *args, **kwargs)
        if _is(operation, *_RECURRENT):
            return _recurrent.recurrent(operation, self._weights, *args, **kwargs)
        if _is(operation, layers.Bidirectional):
            return _recurrent.bidirectional(operation, self.run, *args, **kwargs)
        if _is(operation, layers.Conv1D) and args[0].leading == STEPS:
            return _recurrent.convolution(operation, self._weights, *args, **kwargs)
        if _is(operation, layers.TimeDistributed):
            return self._each_step(operation, *args, **kwargs)
        if _is(operation, layers.Dropout, layers.SpatialDropout1D):
            return _dropout(operation, *args)
        if _is(operation, Layer):
            return _own_layer(operation, *args, **kwargs)
        return translate(lambda a, k: operation(*a, **k), (args, kwargs), self._weights)

    def _model(self, model: Any, inputs: Any, mask: Any = None) -> Any:
        leaves = keras.tree.flatten(inputs)
        if mask is not None:
            leaves = [
                replace(x, mask=m or x.mask) for x, m in zip(leaves, keras.tree.flatten(mask))
            ]
        if isinstance(model, keras.Sequential):
            y = keras.tree.pack_sequence_as(inputs, leaves)
            for layer in model.layers:
                y = self.run(layer, y)
            return y
        values = {id(tensor): _typed(x, tensor.dtype) for tensor, x in zip(model.inputs, leaves)}

        def found(leaf: Any) -> Any:
            return values[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf

        for call in calls_of(model):
            args, kwargs = keras.tree.map_structure(found, (call.args, call.kwargs))
            results = keras.tree.flatten(self.run(call.operation, *args, **kwargs))
            values |= {id(tensor): value for tensor, value in zip(call.outputs, results)}
        y = keras.tree.map_structure(found, model.output)
        return y[0] if isinstance(y, list | tuple) and len(y) == 1 else y

    def _each_step(self, layer: Any, inputs: Any, mask: Value | None = None) -> Value:
        x = _recurrent.sequence(inputs)
        y = self.run(layer.layer, Value(x.signal, ROWS, x.dtype))
        passed_on = (mask or x.mask) if layer.supports_masking else None
        return Value(y.signal, STEPS, y.dtype, x.backward, passed_on)


def _typed(x: Value, dtype: str) -> Value:
    return replace(x, signal=us.astype(x.signal, kind_of_dtype(dtype)), dtype=dtype)


def _dropout(layer: Any, x: Value) -> Value:
    sizes = tuple(layer.noise_shape or [None] * x.rank)
    sizes = (1,) * (x.rank - len(sizes)) + sizes
    shape = [size or own for size, own in zip(sizes[x.leading :], x.signal.shape)]
    is_once = x.leading == STEPS and sizes[1] == 1
    if tuple(shape) == x.signal.shape:
        return replace(x, signal=us.dropout(x.signal, layer.rate, per_sequence=is_once))
    return replace(
        x, signal=x.signal * us.dropout(us.ones(shape), layer.rate, per_sequence=is_once)
    )


def _own_layer(layer: Layer, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
    xs = layer._arguments(sequences, initial_state)
    values = keras.tree.flatten(xs)
    if mask is not None or any(value.mask for value in values):
        raise Refusal("it gets a Keras mask. Use its .net, and pass mask= to the model")
    _recurrent.sequence(max(values, key=lambda value: value.leading))
    backward = same_direction(values) != layer.go_backwards
    signals = [us.astype(v.signal, layer._kind(at, v.dtype)) for at, v in enumerate(values)]
    with _recurrent.running(backward):
        ends = WithEnds(layer.net, layer.return_sequences, layer.return_state)
        results, states = ends(*keras.tree.pack_sequence_as(xs, signals))

    def value_of(y: us.Signal) -> Value:
        dtype = {"float": layer.compute_dtype, "int": "int64", "bool": "bool"}[y.dtype]
        return Value(y, STEPS if rate_of(y) is Rate.STEP else ROWS, dtype, backward)

    return keras.tree.map_structure(value_of, (results, *states) if states else results)
