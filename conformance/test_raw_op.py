"""A raw TensorFlow op in equations, outside a loop and inside one."""

import numpy as np
import pytest
from scipy.special import erfinv

import unspool as us
from conformance import sequences
from conformance.catalogue.time import recurrence, scanned
from conformance.compare import assert_is_gradient, assert_same, taken_gradients, weighted_sum
from unspool import t

MASK = sequences.flags("xxxxx", ".x.xx")
CASES = {
    "outside a loop": (
        lambda x, w: recurrence(lambda h: h[t - 1] + us.op("Erfinv")(us.tanh(x @ w))),
        lambda x, w: erfinv(np.tanh(x @ w)).cumsum(0),
    ),
    "inside a loop": (
        lambda x, w: recurrence(lambda h: us.op("Erfinv")(us.tanh(x + h[t - 1] @ w))),
        lambda x, w: scanned(lambda x, h: erfinv(np.tanh(x + h @ w)), x, np.zeros(3)),
    ),
}


@pytest.mark.parametrize("place", CASES)
def test_erfinv(on, place):
    equations, plain = CASES[place]
    rng = np.random.default_rng(0)
    x, dy = rng.normal(size=(2, *MASK.shape, 3))
    w = us.Param(rng.normal(size=(3, 3)) / 2, dtype="float64")

    def expected(at):
        return sequences.assembled(lambda *steps: plain(at["x"][steps], at["w"]), MASK.shape, MASK)

    model, values = on(us.unroll(us.net(lambda x: equations(x, w)))), {"x": x, "w": w.value}
    padded = sequences.poisoned(x, MASK)
    assert_same(model(padded, mask=MASK), expected(values))
    gradients = {"x": model.backward(dy, padded, mask=MASK)[0], **taken_gradients({"w": w})}
    assert_is_gradient(gradients, lambda at: weighted_sum(dy, expected(at)), values)
