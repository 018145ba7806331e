"""Preprocessing layers with the results that they had in Keras 2."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

_METHODS_OF_KERAS_3 = ("bicubic", "bilinear", "lanczos3", "lanczos5", "nearest")


def _cropped_to_aspect(images: Any, height: int, width: int) -> Any:
    """The largest centred part of the images that has these proportions."""
    rows, columns = tf.unstack(tf.shape(images)[-3:-1])
    kept_rows = tf.minimum(rows, columns * height // width)
    kept_columns = tf.minimum(columns, rows * width // height)
    top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
    return images[..., top : top + kept_rows, left : left + kept_columns, :]


class _GivesFloats(layers.Layer):  # type: ignore[misc]
    def compute_output_spec(self, data: Any, **_: Any) -> Any:
        return keras.KerasTensor(self.compute_output_shape(data.shape), self.compute_dtype)


class Resizing(_GivesFloats, layers.Resizing):  # type: ignore[misc]
    """Keras 3 rounds the result for integer images, and knows fewer methods."""

    def call(self, data: Any) -> Any:
        if self.crop_to_aspect_ratio:
            data = _cropped_to_aspect(data, self.height, self.width)
        resized = tf.image.resize(data, (self.height, self.width), self.interpolation)
        return tf.cast(resized, self.compute_dtype)


class RandomCrop(_GivesFloats, layers.RandomCrop):  # type: ignore[misc]
    """Outside training it resized the images. Keras 3 does not."""

    def call(self, data: Any, training: Any = True) -> Any:
        if training:
            return super().call(data, training=training)
        data = _cropped_to_aspect(data, self.height, self.width)
        return tf.cast(tf.image.resize(data, (self.height, self.width)), self.compute_dtype)


class _FloatCodes(layers.Layer):  # type: ignore[misc]
    """One-hot codes and counts were floats. In Keras 3 they are integers."""

    def call(self, inputs: Any) -> Any:
        return tf.cast(super().call(inputs), tf.float32)

    def compute_output_spec(self, inputs: Any) -> Any:
        spec = super().compute_output_spec(inputs)
        shape = spec.shape
        if isinstance(self, layers.TextVectorization):  # Keras 3 declares an axis too many.
            shape = (shape[0], shape[-1])
        elif isinstance(self, layers.Discretization):  # Keras 3.8 declares that of the input.
            adds_axis = self.output_mode == "one_hot" and inputs.shape[-1] != 1
            shape = (*inputs.shape[: None if adds_axis else -1], len(self.bin_boundaries) + 1)
        return keras.KerasTensor(shape, "float32", sparse=spec.sparse)


_ENCODERS = (
    *(layers.Discretization, layers.HashedCrossing, layers.Hashing),
    *(layers.IntegerLookup, layers.StringLookup, layers.TextVectorization),
)
_WITH_FLOAT_CODES = {
    cls: type(cls.__name__, (_FloatCodes, cls), {"__module__": __name__}) for cls in _ENCODERS
}

for _cls in (Resizing, RandomCrop, *_WITH_FLOAT_CODES.values()):
    keras.saving.register_keras_serializable("unspool")(_cls)


def class_for(cls: type, arguments: dict[str, Any], integer_inputs: bool) -> type:
    """`cls`, or the subclass that these arguments need."""
    if cls is layers.Resizing:
        known = arguments.get("interpolation", "bilinear") in _METHODS_OF_KERAS_3
        return cls if known and not integer_inputs else Resizing
    if cls is layers.RandomCrop:
        return RandomCrop
    return cls if arguments.get("output_mode", "int") == "int" else _WITH_FLOAT_CODES.get(cls, cls)
