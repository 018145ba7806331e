"""A call like the last one skips the checks, and must still mean the same."""

import numpy as np
import pytest

import unspool_ir as ir
from unspool_ir import t
from unspool_unroll import unroll


def test_each_call_gets_its_own_inputs_mode_and_draws():
    model = unroll(ir.net(lambda x: ir.dropout(x - x[t - 1], 0.5)))
    first, second = np.random.default_rng(0).normal(size=(2, 3, 40, 2)).astype(np.float32)
    model(first)
    backwards = second[:, ::-1]
    np.testing.assert_allclose(model(backwards), np.diff(backwards, axis=1, prepend=0), rtol=1e-6)
    assert not np.array_equal(model(first, training=True), model(first, training=True))
    assert not model(first, lengths=[0, 0, 0]).any()
    assert model(first).all()


def test_a_closed_model_refuses_a_repeated_call():
    model, x = unroll(ir.net(ir.tanh)), np.ones((1, 2), np.float32)
    model(x)
    model.close()
    with pytest.raises(ir.BackendError, match="closed"):
        model(x)


@pytest.mark.parametrize("training", [np.array([True, False]), "False"])
def test_a_mode_that_is_no_boolean_is_refused_on_any_call(training):
    model, x = unroll(ir.net(ir.tanh)), np.ones((2, 2), np.float32)
    for _ in range(2):
        with pytest.raises(ir.KindError, match="True or False"):
            model(x, training=training)
        model(x)
