"""Standard layers with the rules for masks that they had in Keras 2."""

import functools
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from unspool_oplayer import _private


class MaskOf(layers.Layer):  # type: ignore[misc]
    """The mask of a sequence, as a tensor. It is all true if there is none."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        return tf.ones(tf.shape(inputs)[:2], tf.bool) if mask is None else tf.identity(mask)

    def compute_output_spec(self, inputs: Any, mask: Any = None) -> Any:
        return keras.KerasTensor(inputs.shape[:2], "bool")

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None


class _KeptByAll:
    """A step was kept only if every masked input kept it. In Keras 3 one is enough."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        present = [part for part in mask or () if part is not None]
        return functools.reduce(ops.logical_and, present) if present else None

    def call(self, inputs: Any) -> Any:
        # Keras 3 also replaces the masked steps of each input, unless it sees no mask.
        return super().call([tf.identity(x) for x in inputs])  # type: ignore[misc]


class Concatenate(layers.Concatenate):  # type: ignore[misc]
    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if all(part is None for part in mask or ()):
            return None
        spread = []
        for x, part in zip(inputs, mask):
            everywhere = ops.ones_like(x, dtype="bool")
            if part is not None and len(part.shape) < len(x.shape):
                part = ops.expand_dims(part, -1)
            spread.append(everywhere if part is None else ops.logical_and(everywhere, part))
        return ops.all(ops.concatenate(spread, axis=self.axis), axis=-1)


class Bidirectional(layers.Bidirectional):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_masking = True

    def compute_mask(self, _: Any, mask: Any) -> Any:
        sequences = [mask if self.return_sequences else None] * (1 if self.merge_mode else 2)
        return sequences[0] if self.merge_mode and not self.return_state else sequences


class Softmax(layers.Softmax):  # type: ignore[misc]
    """It pushed masked entries down, so that a wholly masked row was uniform and not zero."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is not None:
            lowest = tf.float16.min if inputs.dtype == tf.float16 else -1e9
            inputs += (1.0 - tf.cast(mask, inputs.dtype)) * lowest
        return super().call(inputs)


class TimeDistributed(layers.TimeDistributed):  # type: ignore[misc]
    """Folds time into the batch, so the layer may take several inputs and make masks."""

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        if not self.layer.built:
            self.layer(
                keras.tree.map_shape_structure(
                    lambda shape: keras.KerasTensor((None, *shape[2:])), input_shape
                )
            )

    def compute_output_spec(self, inputs: Any, **_: Any) -> Any:
        outer = keras.tree.flatten(inputs)[0].shape[:2]
        steps = keras.tree.map_structure(
            lambda x: keras.KerasTensor((None, *x.shape[2:]), x.dtype), inputs
        )
        return keras.tree.map_structure(
            lambda y: keras.KerasTensor((*outer, *y.shape[1:]), y.dtype), self.layer(steps)
        )

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        first = keras.tree.flatten(inputs)[0]
        steps = keras.tree.map_structure(_fold, inputs)
        if tf.is_tensor(mask) and len(mask.shape) > 2:
            _private.set_mask(steps, _fold(mask))

        def unfold(y: Any) -> Any:
            whole = tf.reshape(y, tf.concat([tf.shape(first)[:2], tf.shape(y)[1:]], 0))
            whole.set_shape([*first.shape[:2], *y.shape[1:]])
            if (inner := _private.mask_of(y)) is not None:
                _private.set_mask(whole, unfold(inner))
            return whole

        return keras.tree.map_structure(unfold, self.layer(steps, training=training))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """A mask over the steps passes through any layer. `call` attaches the layer's own."""
        mask = keras.tree.flatten(mask)[0]
        if mask is None or len(mask.shape) == 2:
            return mask if self.layer.supports_masking else None
        return None


def _fold(x: Any) -> Any:
    folded = tf.reshape(x, tf.concat([[-1], tf.shape(x)[2:]], 0))
    folded.set_shape([None, *x.shape[2:]])
    return folded


_ELEMENTWISE = (
    *(layers.Add, layers.Average, layers.Maximum),
    *(layers.Minimum, layers.Multiply, layers.Subtract),
)
MERGES = (*_ELEMENTWISE, layers.Concatenate, layers.Dot)

WITH_OLD_RULES = {
    **{cls: type(cls.__name__, (_KeptByAll, cls), {"__module__": __name__}) for cls in _ELEMENTWISE},
    **{cls.__base__: cls for cls in (Bidirectional, Concatenate, Softmax, TimeDistributed)},
}

for _cls in (MaskOf, *WITH_OLD_RULES.values()):
    keras.saving.register_keras_serializable("unspool")(_cls)
