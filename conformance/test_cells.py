"""Cells in float32, at sizes that fill no vector or tile evenly, against the float64 reference."""

import functools

import numpy as np
import pytest

import unspool as us
from conformance.compare import TOLERANCE, assert_same, taken_gradients
from unspool import t

INPUTS, UNITS = 11, 29


class TwoLags(us.Net):
    def __init__(self, inputs, units, dtype, seed):
        self.W = us.Param(us.init.glorot((inputs, units), seed), dtype=dtype)
        self.U1 = us.Param(us.init.orthogonal((units, units), seed + 1) / 2, dtype=dtype)
        self.U4 = us.Param(us.init.orthogonal((units, units), seed + 2) / 2, dtype=dtype)
        self.start = us.Param(us.init.uniform(units, seed=seed), dtype=dtype)

    def forward(self, x):
        h = us.state(self.start.shape, self.start)
        h[t] = us.tanh(x @ self.W + h[t - 1] @ self.U1 + h[t - 4] @ self.U4)
        return h


CELLS = {"LSTM": us.layers.LSTM, "GRU": us.layers.GRU, "lags 1 and 4": TwoLags}


def results(model, batch, steps):
    rng = np.random.default_rng(0)
    x, dy = rng.normal(size=(batch, steps, INPUTS)), rng.normal(size=(batch, steps, UNITS))
    dy /= np.sqrt(batch * steps / 50)
    return {"y": model(x), "dx": model.backward(dy, x), **taken_gradients(model.params())}


@functools.cache
def exact(cell, batch, steps):
    return results(us.unroll(CELLS[cell](INPUTS, UNITS, dtype="float64", seed=0)), batch, steps)


def assert_exact(on, cell, *sizes):
    model = on(us.unroll(CELLS[cell](INPUTS, UNITS, dtype="float32", seed=0)))
    for size in sizes:
        assert_same(results(model, *size), exact(cell, *size), TOLERANCE["float32"])


@pytest.mark.parametrize("cell", CELLS)
def test_values_and_all_gradients(on, cell):
    assert_exact(on, cell, (3, 17))


@pytest.mark.thorough("xla")
def test_one_model_takes_several_sizes(on):
    assert_exact(on, "LSTM", (37, 13), (1, 1), (3, 17))
