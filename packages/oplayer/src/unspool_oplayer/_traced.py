"""A base for layers whose output shapes come from tracing their `call`."""

import dataclasses
import re
from typing import Any

import keras
import tensorflow as tf

from unspool_ir import ArgumentError, ShapeError
from unspool_oplayer import _private

NAME_PREFIX = "tf_op_layer_"

_ORIGIN = "_unspool_origin"
_LONGEST_SHAPE = 32
_DEEPEST_REPLAY = 40


def scope_name(name: str) -> str:
    """`name` with only the characters that Keras and TensorFlow's name scopes accept."""
    return re.sub(r"[^A-Za-z0-9_.\-]", "_", name)


def layer_name(name: str | None, default: str) -> str:
    """The given name with the prefix, or a fresh one made from `default`."""
    if name is None:
        count = keras.backend.get_uid(NAME_PREFIX + default)
        name = default if count == 1 else f"{default}_{count - 1}"
    if not isinstance(name, str):
        raise ArgumentError(f"A layer's name must be a string, not {type(name).__name__}.")
    return NAME_PREFIX + scope_name(name).removeprefix(NAME_PREFIX)


class TracedLayer(keras.layers.Layer):  # type: ignore[misc]
    """A layer with no weights that is born built and, unless told to, casts nothing.

    A `KerasTensor` has no value, so `reshape(x, shape(y))` would lose its static shape. Each
    output therefore remembers the call that made it, and calls that may have computed a shape
    are replayed in the same trace, where TensorFlow's shape inference sees through them.
    """

    def __init__(self, *, autocast: bool = False, **kwargs: Any) -> None:
        super().__init__(autocast=autocast, **kwargs)
        self.built = True

    def compute_output_spec(self, inputs: Any, **_: Any) -> Any:
        outputs = _Trace(unknown=None).run(self, inputs)
        tensors = tf.nest.flatten(outputs)
        shapes = [tensor.shape for tensor in tensors]
        if any(shape.rank is None for shape in shapes):
            shapes = self._probed_shapes(inputs)
        specs = [_keras_tensor(tensor, shape) for tensor, shape in zip(tensors, shapes)]
        for index, spec in enumerate(specs):
            setattr(spec, _ORIGIN, _Origin(self, inputs, index))
        return tf.nest.pack_sequence_as(outputs, specs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        inputs = keras.tree.map_shape_structure(
            lambda shape: keras.KerasTensor(shape, self.compute_dtype), input_shape
        )
        return tf.nest.map_structure(lambda spec: spec.shape, self.compute_output_spec(inputs))

    def _probed_shapes(self, inputs: Any) -> list[Any]:
        """Keras needs a rank, which `squeeze` and the like have only once all sizes are known."""
        first, second = (tf.nest.flatten(_Trace(size).run(self, inputs)) for size in (2, 3))
        shapes = [a.shape.most_specific_compatible_shape(b.shape) for a, b in zip(first, second)]
        if any(shape.rank is None for shape in shapes):
            raise ShapeError(
                f"The rank of the output of {self.name!r} depends on the data, and Keras needs "
                "to know it. Lift a function that ends in tf.ensure_shape."
            )
        return shapes


@dataclasses.dataclass(frozen=True, eq=False)
class _Origin:
    layer: TracedLayer
    inputs: Any
    index: int


class _Trace:
    """Runs layers on placeholders, whose open sizes are set to `unknown`."""

    def __init__(self, unknown: int | None) -> None:
        self._unknown = unknown
        self._graph = _private.scratch_graph()
        self._tensors: dict[int, Any] = {}

    def run(self, layer: TracedLayer, inputs: Any, depth: int = 0) -> Any:
        with self._graph.as_default():
            tensors = keras.tree.map_structure(lambda x: self._tensor(x, depth), inputs)
            return layer.call(tensors)

    def _tensor(self, spec: Any, depth: int) -> Any:
        if not isinstance(spec, keras.KerasTensor):
            return spec
        if id(spec) not in self._tensors:
            origin = getattr(spec, _ORIGIN, None)
            replay = origin is not None and depth < _DEEPEST_REPLAY and _tells_more(spec)
            self._tensors[id(spec)] = (
                self._replayed(origin, depth) if origin and replay else self._placeholder(spec)
            )
        return self._tensors[id(spec)]

    def _replayed(self, origin: _Origin, depth: int) -> Any:
        tensor = tf.nest.flatten(self.run(origin.layer, origin.inputs, depth + 1))[origin.index]
        value = _private.folded(tensor) if isinstance(tensor, tf.Tensor) else None
        return tensor if value is None else tf.constant(value, tensor.dtype)

    def _placeholder(self, spec: Any) -> Any:
        shape = [self._unknown if size is None else size for size in spec.shape]
        if getattr(spec, "ragged", False):
            open_axes = [axis for axis, size in enumerate(spec.shape) if size is None]
            typed = tf.RaggedTensorSpec(spec.shape, spec.dtype, max([1, *open_axes]))
        elif spec.sparse:
            typed = tf.SparseTensorSpec(shape, spec.dtype)
        else:
            typed = tf.TensorSpec(shape, spec.dtype)
        return tf.nest.map_structure(
            lambda part: tf.compat.v1.placeholder(part.dtype, part.shape),
            typed,
            expand_composites=True,
        )


def _tells_more(spec: Any) -> bool:
    """Whether the call behind a tensor may hold facts that its shape and dtype do not."""
    if getattr(spec, "ragged", False):
        return True
    short = all(size is not None and size <= _LONGEST_SHAPE for size in spec.shape)
    return short and len(spec.shape) <= 1


def _keras_tensor(tensor: Any, shape: Any) -> Any:
    spec = keras.KerasTensor(
        tuple(shape.as_list()), tensor.dtype.name, sparse=isinstance(tensor, tf.SparseTensor)
    )
    if isinstance(tensor, tf.RaggedTensor):
        _private.mark_ragged(spec)
    return spec
