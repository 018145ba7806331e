"""Standard layers with the results that they had in early releases of Keras 2."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from unspool_oplayer._legacy import masks
from unspool_oplayer._legacy.context import Context, dicts_in


class RepeatingBidirectional(masks.Bidirectional):
    """At a masked step each direction repeats its last output. Keras 3 forces zeros."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for side in (self.forward_layer, self.backward_layer):
            if hasattr(side, "zero_output_for_mask"):
                side.zero_output_for_mask = False


class UpSampling2DFromCorners(layers.UpSampling2D):  # type: ignore[misc]
    """Bilinear, with the first pixel of the output on the first of the input."""

    def call(self, inputs: Any) -> Any:
        channels_first = self.data_format == "channels_first"
        images = tf.transpose(inputs, (0, 2, 3, 1)) if channels_first else inputs
        resized = tf.compat.v1.image.resize_bilinear(images, tf.shape(images)[1:3] * self.size)
        outputs = tf.transpose(resized, (0, 3, 1, 2)) if channels_first else resized
        outputs.set_shape(self.compute_output_shape(tuple(inputs.shape)))
        return tf.cast(outputs, self.compute_dtype)


class UnmaskedSoftmax(layers.Softmax):  # type: ignore[misc]
    """Passes a mask on, and does not apply it."""

    def call(self, inputs: Any) -> Any:
        return super().call(inputs)


class MaskDroppingReLU(masks.DropsMask, layers.ReLU):  # type: ignore[misc]
    pass


for _cls in (RepeatingBidirectional, UpSampling2DFromCorners, UnmaskedSoftmax, MaskDroppingReLU):
    keras.saving.register_keras_serializable("unspool")(_cls)


def class_for(spec: dict[str, Any], context: Context) -> type | None:
    """The subclass that this layer needs because of the release that wrote it, if any."""
    kind, release = spec["class_name"], context.release
    if kind == "UpSampling2D" and spec["config"].get("interpolation") == "bilinear":
        return UpSampling2DFromCorners if release.resizes_from_corners else None
    if not context.masked:
        return None
    # TensorFlow 2.4, which wrote the same version as 2.3, could be given a mask to apply.
    if kind == "Softmax" and release.softmax_ignores_masks and not _is_given_a_mask(spec):
        return UnmaskedSoftmax
    return MaskDroppingReLU if kind == "ReLU" and release.relu_drops_masks else None


def _is_given_a_mask(spec: dict[str, Any]) -> bool:
    return any("mask" in kwargs for kwargs in dicts_in(spec.get("inbound_nodes")))
