"""What a later pass over time reads or makes again is what the first one had."""

import pytest

import unspool_ir as us
from packages.native.tests.support import assert_close, normal, results
from unspool_ir import t
from unspool_native import native
from unspool_unroll import unroll


def check(function, *shape):
    model, x = unroll(us.net(function)), normal(3, 9, *shape)
    assert_close(results(native(model), x), results(model, x))


def test_one_element_of_a_tall_input_whose_past_is_kept():
    def both_ways(x):
        h, g = us.state(x.shape), us.state(x.shape)
        h[t] = h[t - 1] / 2 + x[t - 1]
        g[t] = g[t + 1] / 2 + h * x[t - 1] + x[3, 1]
        return g

    check(both_ways, 20, 2)


@pytest.mark.parametrize("over_time", [False, True])
def test_the_gradient_of_a_maximum_finds_a_winner_that_is_a_product_plus_a_bias(over_time):
    gain, bias = us.Param(normal(16)), us.Param(normal(16, seed=1))

    def largest(x):
        product = x * gain
        if over_time:
            return us.time_max(product + bias) * us.time_sum(us.tanh(product))
        h = us.state(16)
        h[t] = us.tanh(us.maximum(product + bias, h[t - 1]) * us.tanh(product))
        return h

    check(largest, 16)
