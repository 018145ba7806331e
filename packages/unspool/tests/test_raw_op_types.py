"""The types that `us.op` hands to TensorFlow."""

import numpy as np
from numpy.testing import assert_allclose

import unspool as us


def test_an_integer_that_meets_a_float_becomes_one_and_an_axis_does_not():
    def function(x):
        joined = us.op("ConcatV2")([us.op("Pow")(x, 2), np.arange(2)], 0)
        return us.op("Maximum")(1, joined)

    assert_allclose(us.net(function)([[0.5, 3.0]]), [[1, 9, 1, 1]])
