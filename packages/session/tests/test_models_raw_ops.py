"""`us.op` on every back end."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import j0

import unspool as us
from unspool import t

BACKENDS = ("reference", "native", "xla", "graph")
RNG = np.random.default_rng(0)
X, DIRECTION = RNG.normal(size=(2, 2, 4, 3))
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1]], bool)
RESET = np.array([[0, 0, 1, 0], [0, 0, 0, 0]], bool)


def model_of(equations, backend):
    one = us.Param(1.0, dtype="float64")
    model = us.unroll(us.net(lambda x: equations(one * x)))
    return model if backend == "reference" else us.tf(model, backend)


def check(model, plain, **marks):
    """Values against NumPy, and the gradient against its finite differences."""
    x = np.where(marks["mask"][..., None], X, np.nan) if marks else X
    expected = plain(X)
    assert_allclose(model(x, **marks), expected, atol=1e-10)
    dy = np.cos(expected + 1)
    slope = np.sum(dy * (plain(X + 1e-6 * DIRECTION) - plain(X - 1e-6 * DIRECTION))) / 2e-6
    assert_allclose(np.sum(model.backward(dy, x, **marks)[0] * DIRECTION), slope, rtol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_lists_several_outputs_and_integer_operands(backend):
    def equations(x):
        joined = us.op("ConcatV2")([x, x * x], 0)
        left, right = us.op("Split", num_split=2)(0, us.op("Cumsum", reverse=True)(joined, 0))
        top, where = us.op("TopKV2")(x, 2)
        return us.concatenate([left * right, top + where, us.op("GatherV2")(x, where, 0)])

    def plain(x):
        sums = np.concatenate([x, x * x], -1)[..., ::-1].cumsum(-1)[..., ::-1]
        top, where = -np.sort(-x)[..., :2], np.argsort(-x)[..., :2]
        return np.concatenate([sums[..., :3] * sums[..., 3:], top + where, top], -1)

    check(model_of(equations, backend), plain)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_op_that_xla_lacks_in_a_loop_and_outside_with_masks_and_resets(backend):
    def equations(x):
        h, total = us.state(3, init=us.op("BesselJ0")(us.first(x))), us.state(3)
        h[t] = us.op("BesselJ0")(x + h[t - 1])
        total[t] = total[t - 1] + us.op("BesselJ0")(h)
        return total

    def plain(x):
        y = np.zeros_like(x)
        for row, steps in [(0, [0, 1]), (0, [2, 3]), (1, [1, 3])]:
            h, total = j0(x[row, steps[0]]), 0
            for step in steps:
                h = j0(x[row, step] + h)
                y[row, step] = total = total + j0(h)
        return y

    check(model_of(equations, backend), plain, mask=MASK, reset=RESET)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_op_never_fails_on_a_step_that_does_not_exist(backend):
    def plain(x):
        return np.where(MASK[..., None], 1 / x, 0)

    def equations(x):
        return us.sum(us.op("MatrixInverse")(np.eye(3) * x), 0)

    model = model_of(equations, backend)
    check(model, plain, mask=MASK)
    assert not model(X, mask=np.zeros_like(MASK)).any()


@pytest.mark.parametrize("backend", ["native", "graph"])
def test_streamed_and_under_a_tape(backend):
    def equations(x):
        h = us.state(3)
        h[t] = us.op("Softsign")(h[t - 1] + x)
        return h

    whole, stream = us.unroll(us.net(equations)), us.tf(us.unroll1(us.net(equations)), backend)
    assert_allclose(np.stack([stream(X[:, k]) for k in range(4)], 1), whole(X), atol=1e-6)
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = us.tf(whole, backend)(x)
    assert_allclose(tape.gradient(y, x), whole.backward(np.ones_like(X), X)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        (lambda x: us.op("erfinv")(x), "no op 'erfinv'"),
        (lambda x: us.op("__doc__")(x), "no op|not on the list"),
        (lambda x: us.op(tf.math.erfinv)(x), "no op"),
        (lambda x: us.op("RandomUniform", dtype="float32")([2]), "not on the list of pure"),
        (lambda x: us.op("Cumsum", backwards=True)(x, 0), "no attribute backwards"),
        (lambda x: us.op("Cumsum")(x), r"takes \['x', 'axis'\]"),
        (lambda x: us.op("Split")(0, x), "num_split"),
        (lambda x: us.op("AddN")(x), "must be a list"),
        (lambda x: us.op("MatMul")(x, x), r"does not take \(float\[3\], float\[3\]\)"),
        (lambda x: us.op("Unique")(x), "depends on its data"),
        (lambda x: us.op("Complex")(x, x), "complex"),
    ],
)
def test_bad_ops(equations, message):
    with pytest.raises(us.Error, match=message) as caught:
        us.unroll(us.net(equations))(X)
    assert "us.op(" in str(caught.value)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_an_op_with_no_gradient(backend):
    model = model_of(lambda x: us.op("Mod")(x, 2.0), backend)
    assert_allclose(model(X), np.fmod(X, 2))
    with pytest.raises(us.Error, match="Mod has no gradient"):
        model.backward(X, X)
