"""Layers for what Keras 2 could do and Keras 3 cannot."""

import math
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from unspool_ir import FormatError
from unspool_oplayer import _private


def _swap(x: Any) -> Any:
    return None if x is None else ops.swapaxes(x, 0, 1)


class TimeMajor(keras.layers.Wrapper):  # type: ignore[misc]
    """Runs a recurrent layer on sequences, and masks, of shape `(time, batch, ...)`."""

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.supports_masking = True

    @property
    def cell(self) -> Any:
        return getattr(self.layer, "cell", None)

    def reset_state(self) -> None:
        self.layer.reset_state()

    def build(self, sequences_shape: Any) -> None:
        time, batch, *rest = sequences_shape
        super().build((batch, time, *rest))

    def call(
        self, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = None
    ) -> Any:
        outputs = self.layer(
            _swap(sequences), initial_state=initial_state, mask=_swap(mask), training=training
        )
        flat, count = keras.tree.flatten(outputs), self._sequence_count()
        return keras.tree.pack_sequence_as(outputs, [*map(_swap, flat[:count]), *flat[count:]])

    def compute_output_spec(self, sequences: Any, initial_state: Any = None, **_: Any) -> Any:
        fresh = keras.tree.map_structure(
            lambda x: None if x is None else keras.KerasTensor(x.shape, x.dtype),
            (sequences, initial_state),
        )
        return keras.tree.map_structure(
            lambda y: keras.KerasTensor(y.shape, y.dtype), self.call(*fresh)
        )

    def compute_mask(self, _: Any, mask: Any) -> Any:
        return [mask] * self._sequence_count() or None

    def _sequence_count(self) -> int:
        """How many outputs, from the first on, have a time axis."""
        unmerged = getattr(self.layer, "merge_mode", "") is None
        return (2 if unmerged else 1) if self.layer.return_sequences else 0


class InTraining(keras.layers.Wrapper):  # type: ignore[misc]
    """Calls a layer with `training=True`, and leaves the mode of the other layers as it is."""

    def call(self, inputs: Any) -> Any:
        with _private.restoring_call_context():
            return self.layer(inputs, training=True)

    def compute_output_spec(self, inputs: Any) -> Any:
        return self.layer.compute_output_spec(inputs)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None  # The layer has attached its own.


class MultiAxisBatchNormalization(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Keeps statistics for each position along several axes, by flattening them into one."""

    def __init__(self, axis: list[int], **kwargs: Any) -> None:
        super().__init__(axis=-1, **kwargs)
        self.axes = tuple(axis)

    def build(self, input_shape: Any) -> None:
        super().build((None, math.prod(input_shape[axis] for axis in self.axes)))
        self.input_spec = None

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def call(self, inputs: Any, training: Any = None) -> Any:
        axes = sorted(axis % len(inputs.shape) for axis in self.axes)
        last = list(range(-len(axes), 0))
        moved = ops.moveaxis(inputs, axes, last)
        rows = tf.reshape(moved, (-1, self.moving_mean.shape[0]))
        normal = tf.reshape(super().call(rows, training=training), tf.shape(moved))
        return tf.ensure_shape(ops.moveaxis(normal, last, axes), inputs.shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": list(self.axes)}


class LocallyConnected(keras.layers.Layer):  # type: ignore[misc]
    """A convolution in one or two dimensions with another kernel at each position."""

    def __init__(
        self,
        filters: int,
        kernel_size: list[int],
        strides: list[int],
        padding: str = "valid",
        data_format: str | None = None,
        activation: Any = None,
        use_bias: bool = True,
        implementation: int = 1,
        **kwargs: Any,
    ) -> None:
        if implementation != 1 or padding != "valid" or data_format == "channels_first":
            raise FormatError("Only implementation=1 with channels last can be rebuilt.")
        own = {key: kwargs.pop(key) for key in list(kwargs) if key.startswith(("kernel_", "bias_"))}
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.strides = filters, tuple(kernel_size), tuple(strides)
        self.activation, self.use_bias = keras.activations.get(activation), use_bias
        self._training_objects = {
            key: getattr(keras, key.rpartition("_")[2] + "s").get(value)
            for key, value in own.items()
        }

    def compute_output_shape(self, input_shape: Any) -> Any:
        sizes = zip(input_shape[1:-1], self.kernel_size, self.strides)
        return (input_shape[0], *((n - k) // step + 1 for n, k, step in sizes), self.filters)

    def build(self, input_shape: Any) -> None:
        self._places = tuple(self.compute_output_shape(input_shape)[1:-1])
        patch = math.prod(self.kernel_size) * input_shape[-1]
        self.kernel = self._weight("kernel", (math.prod(self._places), patch, self.filters))
        self.bias = self._weight("bias", (*self._places, self.filters)) if self.use_bias else None

    def _weight(self, name: str, shape: tuple[int, ...]) -> Any:
        own = {
            key.removeprefix(name + "_"): value
            for key, value in self._training_objects.items()
            if key.startswith(name)
        }
        return self.add_weight(shape=shape, name=name, **own)

    def call(self, inputs: Any) -> Any:
        height = [1] * (2 - len(self.kernel_size))
        patches = tf.image.extract_patches(
            inputs[:, None] if height else inputs,
            sizes=[1, *height, *self.kernel_size, 1],
            strides=[1, *height, *self.strides, 1],
            rates=[1, 1, 1, 1],
            padding="VALID",
        )
        patches = tf.reshape(patches, (-1, *self.kernel.shape[:2]))
        outputs = ops.einsum("bpi,pio->bpo", patches, self.kernel)
        outputs = tf.reshape(outputs, (-1, *self._places, self.filters))
        return self.activation(outputs if self.bias is None else outputs + self.bias)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **keras.saving.serialize_keras_object(dict(self._training_objects)),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
        }


class _SavesOutputPadding:
    """Early versions of Keras 3 leave it out of a transposed convolution's config."""

    output_padding: Any

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "output_padding": self.output_padding}  # type: ignore[misc]


WITH_OUTPUT_PADDING = {
    cls: type(cls.__name__, (_SavesOutputPadding, cls), {"__module__": __name__})
    for cls in (getattr(keras.layers, f"Conv{rank}DTranspose") for rank in (1, 2, 3))
}

for _cls in (
    TimeMajor,
    InTraining,
    MultiAxisBatchNormalization,
    LocallyConnected,
    *WITH_OUTPUT_PADDING.values(),
):
    keras.saving.register_keras_serializable("unspool")(_cls)
