"""Random draws have the right distributions, and depend on exactly what their key names."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unspool_ir as us
from unspool_unroll import unroll


def drawn(equations, **keywords):
    return unroll(us.net(equations))(**{"batch": 3, "steps": 4, "seed": 0} | keywords)


def test_distributions():
    p = np.array([0.1, 0.0, 0.6, 0.3])
    with np.errstate(divide="ignore"):
        logits = np.tile(np.log(p) + 5, (2000, 1))
    uniform, normal, heads, classes = drawn(
        lambda: (
            us.random.uniform(2000),
            us.random.normal(2000),
            us.random.bernoulli(0.2, 2000),
            us.random.categorical(logits),
        )
    )
    assert 0 < uniform.min() < uniform.max() < 1
    assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.01)
    assert_allclose(np.quantile(normal, [0.0228, 0.5, 0.8413]), [-2, 0, 1], atol=0.05)
    assert heads.mean() == pytest.approx(0.2, abs=0.01)
    assert_allclose(np.bincount(classes.ravel()) / classes.size, p, atol=0.01)
    assert (classes != 1).all()


def test_places_rows_steps_elements_and_seeds_are_independent():
    def two_places():
        return us.stack([us.random.uniform(4001), us.random.uniform(4001)])

    streams = np.reshape([drawn(two_places, seed=seed) for seed in (0, 1)], (-1, 4001))
    correlations = np.corrcoef(np.concatenate([streams[:, 1:], streams[:, :-1]]))
    assert abs(correlations - np.eye(len(correlations))).max() < 0.08


def test_a_seed_fixes_the_draws_whatever_the_batch_and_length():
    uniform = lambda: us.random.uniform(2)  # noqa: E731
    assert_array_equal(drawn(uniform, batch=2, steps=3), drawn(uniform)[:2, :3])
    assert (drawn(uniform, seed=None) != drawn(uniform, seed=None)).all()


def test_each_sequence_of_a_row_draws_anew():
    each, once = drawn(
        lambda: (us.random.uniform(), us.random.uniform(per_sequence=True) + 0 * us.step()),
        batch=1,
        reset=[[False, False, True, False]],
    )
    assert len(set(each[0])) == 4
    assert once[0, 0] == once[0, 1] != once[0, 2] == once[0, 3]


@pytest.mark.parametrize("per_sequence", [False, True])
def test_dropout(per_sequence):
    model = unroll(us.net(lambda x: us.dropout(x, 0.75, per_sequence=per_sequence)))
    x = np.ones((2, 3, 4000))
    assert_array_equal(model(x), x)
    y = model(x, training=True, seed=0)
    assert set(np.unique(y)) == {0, 4}
    assert y.mean() == pytest.approx(1, abs=0.06)
    assert (y[:, 0] == y[:, 1]).all() == per_sequence
    assert_array_equal(model.backward(x, x)[0], y)
