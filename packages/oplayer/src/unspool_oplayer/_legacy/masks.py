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
        # A symbolic mask would add an op whose name may be a layer's. Each run makes the real one.
        if all(part is None for part in mask or ()) or isinstance(inputs[0], keras.KerasTensor):
            return None
        spread = []
        for x, part in zip(inputs, mask):
            everywhere = ops.ones_like(x, dtype="bool")
            if part is not None and len(part.shape) < len(x.shape):
                part = ops.expand_dims(part, -1)
            spread.append(everywhere if part is None else ops.logical_and(everywhere, part))
        return ops.all(ops.concatenate(spread, axis=self.axis), axis=-1)


class _PassesMaskOn:
    """In some versions of Keras 3 these layers obey a mask, but give the next layer none."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_masking = True


class DropsMask:
    """Keras 3 passes a mask through layers at which it used to end."""

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def call(self, inputs: Any) -> Any:
        return tf.identity(super().call(inputs))  # type: ignore[misc]


class Bidirectional(_PassesMaskOn, layers.Bidirectional):  # type: ignore[misc]
    def compute_mask(self, _: Any, mask: Any) -> Any:
        sequences = [mask if self.return_sequences else None] * (1 if self.merge_mode else 2)
        return sequences[0] if self.merge_mode and not self.return_state else sequences


class Softmax(layers.Softmax):  # type: ignore[misc]
    """It pushed masked entries down, so that a wholly masked row was uniform and not zero."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        return super().call(_pushed_down(inputs, mask))


class MultiHeadAttention(_private.AttentionWithOwnSoftmax):
    """With the old `Softmax`, and leaving the masks of its inputs to the layers that follow."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keras 3 takes them off, so a second block would attend to an encoder's padding.
        given = [(x, _private.mask_of(x)) for x in keras.tree.flatten([args, kwargs])]
        outputs = super().__call__(*args, **kwargs)
        for x, mask in given:
            if mask is not None:
                _private.set_mask(x, mask)
        return outputs

    def weigh(self, scores: Any, mask: Any, axes: int) -> Any:
        return ops.softmax(_pushed_down(scores, mask), -1 if axes == 1 else tuple(range(-axes, 0)))

    def compute_output_spec(self, query: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        spec = super().compute_output_spec(query, value, *args, **kwargs)
        if not isinstance(spec, tuple):
            return spec
        # Keras 3 declares the scores as square.
        shape = (query.shape[0], self.num_heads, *query.shape[1:-1], *value.shape[1:-1])
        return spec[0], keras.KerasTensor(shape, spec[1].dtype)


def _pushed_down(scores: Any, mask: Any) -> Any:
    if mask is None:
        return scores
    lowest = tf.float16.min if scores.dtype == tf.float16 else -1e9
    return scores + (1.0 - tf.cast(mask, scores.dtype)) * lowest


class TimeDistributed(_PassesMaskOn, layers.TimeDistributed):  # type: ignore[misc]
    """Folds time into the batch, so the layer may take several inputs and make masks."""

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
        """For a layer that made no mask of its own, which `call` would have attached."""
        mask = keras.tree.flatten(mask)[0]
        if mask is None or len(mask.shape) == 2:
            return mask
        return ops.any(mask, axis=tuple(range(2, len(mask.shape))))


def _fold(x: Any) -> Any:
    folded = tf.reshape(x, tf.concat([[-1], tf.shape(x)[2:]], 0))
    folded.set_shape([None, *x.shape[2:]])
    return folded


_ELEMENTWISE = (
    *(layers.Add, layers.Average, layers.Maximum),
    *(layers.Minimum, layers.Multiply, layers.Subtract),
)
MERGES = (*_ELEMENTWISE, layers.Concatenate, layers.Dot)

_RECURRENT = (
    *(layers.GRU, layers.LSTM, layers.RNN, layers.SimpleRNN),
    *(layers.ConvLSTM1D, layers.ConvLSTM2D, layers.ConvLSTM3D),
)


def _with(rule: type, cls: type) -> type:
    return type(cls.__name__, (rule, cls), {"__module__": __name__})


WITH_OLD_RULES = {
    **{cls: _with(_KeptByAll, cls) for cls in _ELEMENTWISE},
    **{cls: _with(_PassesMaskOn, cls) for cls in _RECURRENT},
    **{cls: _with(DropsMask, cls) for cls in (layers.Identity, layers.Normalization)},
    layers.Rescaling: _with(DropsMask, layers.Rescaling),
    layers.Bidirectional: Bidirectional,
    layers.Concatenate: Concatenate,
    layers.MultiHeadAttention: MultiHeadAttention,
    layers.Softmax: Softmax,
    layers.TimeDistributed: TimeDistributed,
}

for _cls in (MaskOf, *WITH_OLD_RULES.values()):
    keras.saving.register_keras_serializable("unspool")(_cls)
