"""Under XLA a linear recurrence is a parallel scan, and any other takes several steps a turn."""

import numpy as np
import pytest
import tensorflow as tf

import unspool_ir as us
from unspool_ir import t
from unspool_session import tf as on_tensorflow
from unspool_unroll import flip, unroll

TURN = us.Param([0.3, 1.1, 2.0], dtype="float64")


def gated(x):
    h = us.state(3, init=TURN)
    z = us.sigmoid(x * TURN)
    h[t] = (1 - z) * h[t - 1] + z * x
    return h


def rotating(x):
    """An LRU: a complex state, as its two parts."""
    real, imaginary = us.state(3), us.state(3)
    a, b = 0.9 * us.cos(TURN), 0.9 * us.sin(TURN)
    real[t] = a * real[t - 1] - b * imaginary[t - 1] + x
    imaginary[t] = b * real[t - 1] + a * imaginary[t - 1]
    return imaginary


def moving_average(x):
    mean = us.state(3)
    mean[t] = mean[t - 1] + (x - x[t - 5]) * TURN / 5
    return mean


def saturating(x):
    h = us.state(3)
    h[t] = us.tanh(h[t - 1] * TURN + x)
    return h


def ops_of(equations, steps):
    """The type of every op in the compiled forward pass."""
    model = on_tensorflow(unroll(us.net(equations)), "xla")
    spec = tf.TensorSpec((2, steps, 3), tf.float64)
    graph = tf.function(model, autograph=False).get_concrete_function(spec).graph.as_graph_def()
    return [node.op for function in graph.library.function for node in function.node_def]


@pytest.mark.parametrize("equations", [gated, rotating, moving_average])
def test_a_linear_recurrence_has_no_loop_and_logarithmic_size(equations):
    short, middle, long = (ops_of(equations, steps) for steps in (4, 16, 64))
    assert not any("While" in op for op in long)
    assert len(long) - len(middle) == len(middle) - len(short) > 0


def test_another_recurrence_takes_four_steps_a_turn():
    ops = ops_of(saturating, 64)
    assert any("While" in op for op in ops)
    assert ops.count("Tanh") == 4


@pytest.mark.parametrize(
    ("net", "steps"),
    [(us.net(gated), 11), (flip(us.net(rotating)), 5), (us.net(saturating), 35)],
    ids=["gated", "rotating", "saturating"],
)
def test_results_are_the_references_with_gaps_resets_and_state(net, steps):
    generator = np.random.default_rng(0)
    x, dy = generator.normal(size=(2, 3, steps, 3))
    marks = {
        "mask": generator.random((3, steps)) < 0.8,
        "reset": generator.random((3, steps)) < 0.2,
    }
    x[~marks["mask"]] = np.nan
    found = []
    for model in (reference := unroll(net, stateful=True), on_tensorflow(reference, "xla")):
        model(x, **marks)
        found.append([model(x, **marks), *model.backward(dy, x, **marks), TURN.grad])
        model.update(0)
    for expected, actual in zip(*found):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
