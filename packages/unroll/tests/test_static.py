"""Static unrolling. The conformance suite holds it to the loop on random systems."""

import numpy as np
import pytest

import unspool_ir as us
from unspool_ir import t
from unspool_ir.compiler import traces_of
from unspool_unroll import unroll
from unspool_unroll.compiler import loop_numbers

X = np.ones((1, 2))


def doubling(gain):
    def equations(x):
        h = us.state((), init=1.0)
        h[t] = gain * h[t - 1] + x
        return h

    return us.net(equations)


def test_it_maps_a_state_and_steps_to_a_state_and_steps_with_no_cycle():
    static = unroll(doubling(2.0), steps=2).static(X)
    state, ys = static(None, tuple(X.T))
    assert ys == (3, 7)
    assert static(static.initial_state(1), tuple(X.T))[1] == ys
    assert static(state, tuple(X.T))[1] == (15, 31)
    for traced in traces_of(static):
        assert "offset" not in traced.graph.ops
        assert not loop_numbers(traced.graph)


def test_it_shares_the_weights_and_has_gradients():
    gain = us.Param(2.0)
    static = unroll(doubling(gain), steps=2).static(X)
    _, dxs = static.backward((None, (None, [1.0])), None, tuple(X.T))
    assert dxs == (2, 1)
    assert gain.grad == 5


def test_it_prints_a_copy_of_the_equations_for_each_step():
    printed = str(unroll(doubling(us.Param(2.0)), steps=3).static(np.ones((1, 3))))
    assert printed.count("net.gain * ") == 3
    assert "xs.2: float[] per step = input" in printed


def test_what_it_refuses():
    with pytest.raises(us.ArgumentError, match="steps="):
        unroll(doubling(2.0)).static(X)
    with pytest.raises(us.ArgumentError, match="example inputs"):
        unroll(doubling(2.0), steps=2).static()
    with pytest.raises(us.ShapeError, match="2 steps, but got 1"):
        unroll(doubling(2.0), steps=2).static(X)(None, (X[0],))
    with pytest.raises(us.ArgumentError, match=r"limit is 1 to 200,000"):
        unroll(doubling(2.0), steps=10**6).static(np.ones((0, 10**6)))
