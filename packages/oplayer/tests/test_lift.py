import functools
import operator

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from unspool_ir import ArgumentError, FormatError, KindError, ShapeError
from unspool_oplayer import _allowed, _private, lift

X = np.random.default_rng(0).uniform(-0.9, 0.9, (2, 4, 6)).astype("float32")


def reloaded(model, folder, **options):
    model.save(folder / "m.keras")
    return keras.saving.load_model(folder / "m.keras", **options)


def test_it_mends_the_keras_tensor_error(tmp_path):
    x = keras.Input((4, 6))
    with pytest.raises(ValueError, match="KerasTensor cannot be used"):
        tf.math.erfinv(x)
    model = reloaded(keras.Model(x, lift(tf.math.erfinv)(x)), tmp_path)
    assert model.layers[1].name.startswith("tf_op_layer_erfinv")
    np.testing.assert_allclose(model(X), special.erfinv(X), atol=1e-5)
    np.testing.assert_allclose(lift(tf.math.erfinv)(X), special.erfinv(X), atol=1e-5)


def test_tensors_and_constants_may_stand_anywhere(tmp_path):
    x = keras.Input((4, 6))
    joined = lift(tf.concat)(values=(-x, np.ones((1, 4, 6), "float32"), x), axis=0)
    outputs = [
        lift(tf.cast)(joined, dtype=tf.float64),
        lift(tf.einsum)("bij,bik->bjk", x, x),
        lift(tf.__operators__.getitem)(x, (..., None, slice(None, None, -2))),
        lift(tf.raw_ops.Mul)(x=tf.constant(2.0), y=x),
        lift(tf.math.top_k)(x, k=np.int32(2)).values,
        lift(tf.cast)(x > 0, float),
        lift(tf.sparse.to_dense)(lift(tf.sparse.from_dense)(x)),
    ]
    expected = [
        np.concatenate([-X, np.ones((1, 4, 6)), X]),
        np.einsum("bij,bik->bjk", X, X),
        X[..., None, ::-2],
        2 * X,
        np.sort(X)[..., :-3:-1],
        np.float32(X > 0),
        X,
    ]
    for y, wanted in zip(reloaded(keras.Model(x, outputs), tmp_path)(X), expected, strict=True):
        assert y.dtype == wanted.dtype
        np.testing.assert_allclose(y, wanted, atol=1e-6)


def test_static_sizes_pass_through_shape_arithmetic():
    x = keras.Input((None, 6))
    batch, steps, width = lift(tf.unstack)(lift(tf.shape)(x))
    y = lift(tf.reshape)(x, [batch, steps, 2, lift(tf.math.floordiv)(width, 2)])
    assert y.shape == (None, None, 2, 3)
    np.testing.assert_array_equal(keras.Model(x, y).predict_on_batch(X), X.reshape(2, 4, 2, 3))


def test_a_model_trains_through_it():
    x = keras.Input((1,))
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Model(x, lift(tf.math.square)(dense(x)))
    model.compile(keras.optimizers.SGD(0.01), "mse")
    model.train_on_batch(np.ones((1, 1)), np.zeros((1, 1)))
    np.testing.assert_allclose(dense.kernel, [[1 - 0.01 * 4]], rtol=1e-6)  # The loss is w ** 4.


def spread(x, by):
    return {"low": x - by, "high": x + by}


def test_own_functions_are_saved_by_name(tmp_path):
    x = keras.Input((4, 6))
    model = keras.Model(x, lift(spread)(x, by=2))
    with pytest.raises((FormatError, TypeError), match="'spread' is not known"):
        reloaded(model, tmp_path)
    outputs = reloaded(model, tmp_path, custom_objects={"spread": spread})(X)
    np.testing.assert_array_equal(outputs["low"], X - 2)
    with pytest.raises(ArgumentError, match="has no name"):
        keras.Model(x, lift(lambda x: x)(x)).get_config()


def test_a_wrapper_is_not_saved_as_the_function_that_it_wraps(tmp_path):
    x = keras.Input((4, 6))
    doubled = functools.wraps(tf.math.abs)(lambda x: 2 * tf.math.abs(x))
    with pytest.raises((FormatError, TypeError), match="'abs' is not known"):
        reloaded(keras.Model(x, lift(doubled)(x)), tmp_path)


def test_mistakes_are_named():
    x = keras.Input((3,))
    with pytest.raises(KindError, match="use `OpLayer`"):
        lift("Tanh")
    with pytest.raises(KindError, match="cannot take a variable"):
        lift(tf.add)(x, keras.Variable(1.0))
    with pytest.raises(KindError, match="returned None"):
        lift(lambda x: None)(x)
    with pytest.raises(ShapeError, match="ensure_shape"):
        lift(tf.numpy_function)(np.sin, [x], tf.float32)


def test_every_allowed_function_is_saved_under_a_name_that_loads():
    for name in _allowed.PURE_FUNCTIONS:
        saved = _private.name_of_function(operator.attrgetter(name)(tf))
        assert saved is not None and _allowed.is_pure_function(saved), name
