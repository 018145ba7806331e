"""A bad call names its cause, the remedy and the user's line, and leaves the model as it was."""

import numpy as np
import pytest

import unspool_ir as us
from unspool_ir import t
from unspool_unroll import flip, unroll, unroll1

X = np.ones((2, 3, 4))
W = us.Param(np.ones((4, 4)))
NET = us.net(lambda x: x[t - 1] @ W)
INNER_RESET = [[0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m(X[0, 0]), ValueError, r"\(batch, time, \.\.\.\).*\(4,\)"),
        (lambda m: m(X[..., :3]), ValueError, r"\(3,\) @ \(4, 4\)"),
        (lambda m: m(X[..., 0]), ValueError, r"x is float\[\] per step"),
        (lambda m: m(X[0]), ValueError, r"one example use model\.single"),
        (lambda m: NET(X[..., :3]), ValueError, r"For \(batch, time, \.\.\.\) use us\.unroll"),
        (lambda m: m([X[0], X[0, :2]]), ValueError, "list of arrays is several inputs.*lengths="),
        (lambda m: unroll(us.net(us.add))(X, X[:, 0]), ValueError, "no time axis in per_sequence="),
        (lambda m: m(X.astype(complex)), TypeError, "complex128"),
        (lambda m: m("text"), TypeError, "booleans, integers or floats"),
        (lambda m: m([[[1.0]], [[1.0], [2.0]]]), ValueError, "ragged.*lengths="),
        (lambda m: m(X, X), TypeError, r"takes \(x\)"),
        (lambda m: m(X, length=[1, 1]), TypeError, "unknown keyword length=.*lengths"),
        (lambda m: m(X, lengths=[1, -1]), ValueError, r"lengths\[1\] is -1.*0 to the 3"),
        (lambda m: m(X, lengths=[4, 1]), ValueError, r"lengths\[0\] is 4.*0 to the 3"),
        (lambda m: m(X, lengths=[1]), ValueError, r"\(2,\), not \(1,\)"),
        (lambda m: m(X, lengths=[1.5, 1]), TypeError, "integers"),
        (lambda m: m(X, mask=np.ones((2, 4))), ValueError, r"\(2, 3\), not \(2, 4\)"),
        (lambda m: m(X, mask=X[..., 0] / 2), TypeError, "weight="),
        (lambda m: m(X, reset=[True, False]), ValueError, "reset must have shape"),
        (lambda m: m(X, seed=0.5), TypeError, "seed must be an integer"),
        (lambda m: m(X[:1]), ValueError, r"batch of 2.*1 rows.*reset\(\)"),
        (lambda m: m.reset([2]), ValueError, "batch size of 2"),
        (lambda m: m.backward(X[:, :2], X), ValueError, r"dy.*\(2, 3, 4\)"),
        (lambda m: m.apply([X], X), TypeError, "mapping"),
        (lambda m: m.apply({"step": [0, 0]}, X), ValueError, r"needs \['step', 'x'\]"),
        (lambda m: m.apply({**m.state, "step": [-1, 0]}, X), ValueError, "counts steps"),
        (lambda m: setattr(m, "state", {**m.state, "x": X}), ValueError, r"\(2, 1, 4\)"),
        (lambda m: setattr(unroll(NET), "state", m.state), ValueError, "stateful=True"),
        (lambda m: NET(X[0]), ValueError, r"us\.unroll\(net\)"),
        (lambda m: unroll(NET, steps=5)(X), ValueError, "x has 3, the model has 5"),
        (lambda m: unroll(us.net(us.add))(X, X[:, :2]), ValueError, "a has 3, input b has 2"),
        (lambda m: unroll(us.net(us.add))(X, X[:1]), ValueError, "batch sizes differ"),
        (lambda m: unroll(us.net(us.step))(), ValueError, "steps="),
        (lambda m: unroll(us.net(us.step))(steps=2**64 + 3), ValueError, r"limit of 2\*\*40"),
        (lambda m: unroll(us.net(us.last))(X, reset=INNER_RESET), ValueError, "inside row 0"),
        (lambda m: unroll(us.net(us.tanh, per_sequence=("z",))), ValueError, r"names \['z'\]"),
        (lambda m: unroll(lambda x: x), TypeError, r"us\.net"),
        (lambda m: flip(m), TypeError, r"unroll\(flip\(net\)\)"),
    ],
)
def test_bad_calls(call, error, words):
    model = unroll(NET, stateful=True)
    model(X)
    before = model.state
    with pytest.raises(error, match=words) as caught:
        call(model)
    assert isinstance(caught.value, us.Error)
    assert (__file__, call.__code__.co_firstlineno) in caught.value.source
    np.testing.assert_equal(model.state, before)
    assert not W.grad.any()


@pytest.mark.parametrize(
    "equations",
    [
        lambda x: x[t + 1],
        lambda x: x[t : t + 2],
        lambda x: us.last(x),
        lambda x: x - us.time_mean(x),
        lambda x: us.time_max(x),
        lambda x: flip(NET)(x),
    ],
)
def test_unroll1_refuses_the_future(equations):
    with pytest.raises(us.EquationError, match=r"reads the future.*us\.unroll") as caught:
        unroll1(us.net(equations))(X[:, 0])
    assert (__file__, equations.__code__.co_firstlineno) in caught.value.source


def test_reset_allows_a_new_batch_size():
    model = unroll(NET, stateful=True)
    model(X)
    model.reset()
    assert model(X[:1])[0, :, 0].tolist() == [0, 4, 4]
