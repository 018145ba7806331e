"""Keras on TensorFlow: its built-in layers where it has them, else a custom cell."""

import math
from functools import partial
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

from conformance.benchmarks.cells import CELLS
from conformance.benchmarks.problem import LEARNING_RATE, VOCABULARY, Problem, lstm_weights
from conformance.benchmarks.sides import Runner
from conformance.benchmarks.sides.keras_fit import fit_runner

_XP = SimpleNamespace(
    **{name: getattr(tf.math, name) for name in ("sigmoid", "tanh", "exp", "maximum", "rsqrt")},
    split=tf.split,
    mean=tf.reduce_mean,
    sum=tf.reduce_sum,
)


def variants(case, side):
    builders = {
        "train": {"tf.function": _train_in_function},
        "infer": {"tf.function": _infer},
        "stream": {"tf.function": _stream},
        "fit": {"model.fit": _fit},
    }[case.work]
    # `train_on_batch` wraps the same graph in more Python. It is tried where Keras's own time
    # is a target; the contest has no time to compile it for every case.
    if case.group == "design" and case.model == "lstm":
        builders["train_on_batch"] = _train_on_batch
    return {name: partial(build, xla=side == "keras-xla") for name, build in builders.items()}


class _StepCell(keras.layers.Layer):
    """A custom cell. Keras wants a flat state and a single input, and gets them."""

    def __init__(self, cell, units):
        super().__init__()
        self.given = SimpleNamespace(step=cell.step, shapes=cell.state_shapes(units))
        self.state_size = [math.prod(shape) for shape in self.given.shapes]
        self.output_size = units

    def build(self, input_shape):
        pass

    def call(self, projected, states):
        given = self.given
        if given.widths:
            projected = tf.split(projected, given.widths, -1)
        state = [_reshape(part, shape) for part, shape in zip(states, given.shapes)]
        state, output = given.step(_XP, given.weights, state, projected)
        return output, [_reshape(part, (size,)) for part, size in zip(state, self.state_size)]


def _reshape(rows, shape):
    return rows if rows.shape[1:] == shape else tf.reshape(rows, (rows.shape[0], *shape))


class _Custom(keras.layers.Layer):
    """Projects the whole sequence at once, and leaves only the recurrence to `RNN`."""

    def __init__(self, problem: Problem):
        super().__init__()
        self.given = SimpleNamespace(case=problem.case, cell=CELLS[problem.case.model])
        step_cell = _StepCell(self.given.cell, problem.case.size.units)
        self.rnn = keras.layers.RNN(step_cell, return_sequences=True)
        self.named = {
            name: self.add_weight(shape=value.shape, initializer="zeros")
            for name, value in problem.weights.items()
        }

    def build(self, input_shape):
        pass

    def compute_output_shape(self, input_shape):
        return (*input_shape[:2], self.given.case.size.units)

    def call(self, x):
        case, inner = self.given.case, self.rnn.cell.given
        inner.weights = {name: tf.convert_to_tensor(v) for name, v in self.named.items()}
        if case.dropout:
            ones = tf.ones((case.size.batch, case.size.units))
            inner.weights["keep"] = tf.nn.dropout(ones, case.dropout)
        projected = self.given.cell.project(_XP, inner.weights, x)
        several = isinstance(projected, tuple)
        inner.widths = [part.shape[-1] for part in projected] if several else None
        return self.rnn(tf.concat(projected, -1) if several else projected)


def _lstm_variables(layer, suffix=""):
    return dict(zip((name + suffix for name in "WUb"), layer.weights, strict=True))


def _model(problem: Problem):
    """The model with the problem's weights, and a function that reads them back."""
    case, layers = problem.case, keras.layers
    lstm = partial(layers.LSTM, case.size.units, return_sequences=True)
    x = keras.Input(batch_shape=problem.x.shape, dtype=problem.x.dtype.name)
    inputs, start = [x], dict(problem.weights)
    if case.model == "lstm":
        y = (layer := lstm())(x)
        variables = _lstm_variables(layer)
    elif case.model == "gru":
        y = (layer := layers.GRU(case.size.units, return_sequences=True))(x)
        variables = _lstm_variables(layer)
        start["b"] = np.stack([start["b"], start["bh"]])
    elif case.model == "characters":
        table, dense = layers.Embedding(VOCABULARY, case.size.inputs), layers.Dense(VOCABULARY)
        y = dense((layer := lstm())(table(x)))
        variables = {"table": table.embeddings, "Wo": dense.kernel, "bo": dense.bias}
        variables |= _lstm_variables(layer)
    elif case.model == "bidirectional":
        inputs.append(mask := keras.Input(batch_shape=problem.x.shape[:2], dtype="bool"))
        y, variables = x, {}
        for depth in range(2):
            y = (layer := layers.Bidirectional(lstm()))(y, mask=mask)
            variables |= _lstm_variables(layer.forward_layer, f"{depth}f")
            variables |= _lstm_variables(layer.backward_layer, f"{depth}b")
    else:
        y = (layer := _Custom(problem))(x)
        variables = dict(layer.named)
    for name, variable in variables.items():
        variable.assign(start[name])

    def weights():
        values = {name: variable.numpy() for name, variable in variables.items()}
        if case.model == "gru":
            values["b"], values["bh"] = values["b"]
        return values

    return keras.Model(inputs if len(inputs) > 1 else x, y), weights


def _compiled(function, xla, *examples):
    """Traced ahead of time, which spares each call the search for a matching trace."""
    traced = tf.function(function, jit_compile=xla, autograph=False)
    return traced.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in examples))


def _train_in_function(problem: Problem, xla: bool) -> Runner:
    model, weights = _model(problem)
    optimizer = keras.optimizers.SGD(LEARNING_RATE)
    optimizer.build(model.trainable_variables)

    def loss_of(x, y, lengths=None):
        if lengths is not None:
            mask = tf.sequence_mask(lengths, x.shape[1])
            errors = tf.reduce_mean(tf.square(model([x, mask]) - y), -1)
            present = tf.cast(mask, tf.float32)
            return tf.reduce_sum(errors * present) / tf.reduce_sum(present)
        if problem.case.model == "characters":
            return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        return tf.reduce_mean(tf.square(model(x) - y))

    def step(*batch):
        with tf.GradientTape() as tape:
            loss = loss_of(*batch)
        gradients = tape.gradient(loss, model.trainable_variables)
        # A table's sparse gradient is applied token by token, which loses it to rounding.
        optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients])
        return loss

    batch = (problem.x, problem.y, *problem.extras.values())
    compiled = _compiled(step, xla, *batch)
    return Runner(lambda: float(compiled(*map(tf.constant, batch))), weights)


def _train_on_batch(problem: Problem, xla: bool) -> Runner:
    model, weights = _model(problem)
    model.compile(keras.optimizers.SGD(LEARNING_RATE), "mse", jit_compile=xla)
    calls = []

    def call():
        if len(calls) < 2:  # It reports a running mean, and the first two losses are checked.
            calls.append(model.reset_metrics())
        return float(model.train_on_batch(problem.x, problem.y))

    return Runner(call, weights)


def _fit(problem: Problem, xla: bool) -> Runner:
    layer = keras.layers.LSTM(problem.case.size.units, return_sequences=True)
    return fit_runner(
        problem,
        layer,
        lambda: dict(zip("WUb", layer.get_weights())),
        xla,
        prepare=lambda: layer.set_weights(list(lstm_weights(problem.weights).values())),
    )


def _infer(problem: Problem, xla: bool) -> Runner:
    model, _ = _model(problem)
    compiled = _compiled(lambda x: model(x), xla, problem.x)
    return Runner(lambda: np.asarray(compiled(tf.constant(problem.x))))


def _stream(problem: Problem, xla: bool) -> Runner:
    batch, _, _, units = problem.case.size
    cell = keras.layers.LSTMCell(units)
    cell.build(problem.x.shape)
    cell.set_weights(list(lstm_weights(problem.weights).values()))
    state = [tf.Variable(tf.zeros((batch, units))) for _ in range(2)]

    def step(x):
        output, new_state = cell(x, [variable.value() for variable in state])
        for variable, value in zip(state, new_state):
            variable.assign(value)
        return output

    compiled = _compiled(step, xla, problem.x)
    return Runner(lambda: compiled(tf.constant(problem.x)).numpy())
