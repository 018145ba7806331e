"""Saves a model, with its outputs and input gradient, in an early release of Keras 2.

Run it in an environment of that release, under Python 3.6 or 3.7, with the name of the files:

    python record.py keras-2.2.4
    python record.py tensorflow-2.3.4

The files here from the separate Keras were made on TensorFlow 1.13.2.
"""

import importlib
import sys

import numpy as np
import tensorflow as tf

NAME = sys.argv[1]
PACKAGE, VERSION = NAME.split("-")
NUMBER = tuple(map(int, VERSION.split(".")))
keras = importlib.import_module("keras") if PACKAGE == "keras" else tf.keras
layers = keras.layers


def since(separate, tensorflow):
    return (separate if PACKAGE == "keras" else tensorflow) <= NUMBER


def stack():
    return layers.RNN([layers.LSTMCell(2), layers.LSTMCell(2)], return_state=True)


def frozen_wrapper():
    step = layers.Input((3,))
    twice = layers.BatchNormalization()(layers.BatchNormalization()(step))
    return layers.TimeDistributed(keras.models.Model(step, twice), trainable=False)


def outputs_of(x):
    masked = layers.Masking()(x)
    yield layers.Dense(2, kernel_initializer="orthogonal")(x)
    yield layers.Bidirectional(layers.GRU(2, return_sequences=True))(masked)
    if since((2, 1), (1, 12)):
        yield frozen_wrapper()(x)
        _, *states = stack()(x)
        if NAME != "tensorflow-1.13.2":  # It refuses the states that it gives.
            _, *states = stack()(x, initial_state=states)
        yield from states if PACKAGE == "keras" or NUMBER < (2, 2) else tf.nest.flatten(states)
        cells = [layers.GRUCell(2), layers.GRUCell(2)]
        yield from layers.Bidirectional(layers.RNN(cells, return_state=True))(x)
    if since((3,), (2, 4)):  # It applies a mask, and that of a sequence does not fit.
        yield layers.Softmax(axis=1)(x, mask=x > 0)
    elif since((2, 2), (1, 12)):
        yield layers.GRU(2)(layers.Softmax(axis=1)(masked))
    if since((2, 2, 4), (1, 15)):
        yield layers.GRU(2)(layers.ReLU()(masked))
        image = layers.Reshape((5, 3, 1))(x)
        yield layers.UpSampling2D((2, 3), interpolation="bilinear")(image)


def outputs_and_gradient(model, x):
    if tf.executing_eagerly():
        x = tf.constant(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            ys = model(x)
        return ys, tape.gradient(ys, x)
    gradient = tf.gradients(model.outputs, model.input)
    *ys, gradient = keras.backend.get_session().run(model.outputs + gradient, {model.input: x})
    return ys, gradient


def main():
    random = np.random.RandomState(0)
    x = layers.Input((5, 3))
    model = keras.models.Model(x, list(outputs_of(x)))
    model.set_weights(
        [random.uniform(0.2 if w.ndim == 1 else -1, 1, w.shape) for w in model.get_weights()]
    )
    values = random.normal(size=(4, 5, 3)).astype("float32")
    values[0, 3:] = values[1, :2] = values[2, 2] = 0
    ys, gradient = outputs_and_gradient(model, values)
    model.save(f"{NAME}.h5")
    outputs = {f"output_{at}": y for at, y in enumerate(ys)}
    np.savez(f"{NAME}.npz", input_0=values, grad_0=gradient, **outputs)


if __name__ == "__main__":
    main()
