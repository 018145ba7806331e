"""Weights: one value, stable names, gradients that add up, and first values."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unspool_ir as us
from unspool_unroll import unroll, unroll1


class Affine(us.Net):
    def __init__(self):
        self.w, self.b = us.Param(2.0), us.Param(1.0)

    def forward(self, x):
        return self.w * x + self.b


def test_a_value_is_read_only_and_never_changes_once_read():
    given = np.ones(2, np.float32)
    param = us.Param(given)
    read = param.value
    given[:] = 5
    with pytest.raises(ValueError, match="read-only"):
        read[0] = 3
    param.value = given
    given[:] = 7
    assert_array_equal([read, param.value], [[1, 1], [5, 5]])


def test_every_model_sees_a_new_value():
    net = Affine()
    whole, stream = unroll(net), unroll1(net)
    assert whole([[1.0]]) == stream([1.0]) == 3
    net.w.value = 10
    assert whole([[1.0]]) == stream([1.0]) == net([1.0]) == 11


def test_bad_values_are_refused_and_change_nothing():
    param = us.Param([1.0, 2.0])
    with pytest.raises(us.ShapeError, match=r"\(2,\).*\(3,\)"):
        param.value = np.ones(3)
    with pytest.raises(us.KindError):
        param.value = ["a", "b"]
    with pytest.raises(us.KindError, match="float16"):
        us.Param(1.0, dtype="float16")
    assert param.value.tolist() == [1, 2]


def test_gradients_add_up_until_an_update_clears_them():
    model = unroll(Affine())
    for _ in range(2):
        assert_array_equal(model.backward([[1.0, 1.0]], [[3.0, 4.0]]), [[[2, 2]]])
    assert (model.net.w.grad, model.net.b.grad) == (14, 4)
    assert model.update(0.5) is model
    assert [(p.value, p.grad) for p in model.params().values()] == [(-5, 0), (-1, 0)]
    with pytest.raises(us.ArgumentError, match="finite"):
        model.update(np.nan)


def test_trainable_may_be_toggled():
    net = Affine()
    for trainable, expected in ((False, 2), (True, -1), (False, -1)):
        net.w.trainable = trainable
        net.backward([1.0], [3.0])
        assert net.update(1.0).w.value == expected


def test_names_follow_attributes_containers_and_closures():
    class Holder(us.Net):
        def __init__(self):
            self.stack = [Affine(), {"head": Affine()}]
            self.alias, self.other = self.stack[0].w, us.Param(0.0, name="chosen")

    gain = us.Param(1.0)
    names = ["0.stack.0.w", "0.stack.0.b", "0.stack.1.head.w", "0.stack.1.head.b", "0.chosen"]
    assert list(us.Chain(Holder(), lambda x: gain * x).params()) == [*names, "1.gain"]


@pytest.mark.parametrize("slots", [False, True])
def test_names_follow_dataclasses_before_any_call(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Weights:
        gain: us.Param

    @dataclasses.dataclass(slots=slots)
    class Scale(us.Net):
        weights: Weights

        def forward(self, x):
            return self.weights.gain * x

    net = Scale(Weights(us.Param(2.0)))
    assert net.params() == copy.copy(net).params() == {"weights.gain": net.weights.gain}
    assert net([3.0]) == 6
    assert list(net.params()) == ["weights.gain"]


def test_copies_have_traces_of_their_own():
    net = Affine()
    assert net([1.0]) == 3
    shallow = copy.copy(net)
    shallow.w = us.Param(5.0)
    deep = [copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    net.b.value = 0
    assert [each([1.0]) for each in (net, shallow, *deep)] == [2, 5, 3, 3]


def test_a_deep_copy_never_shares_the_weights_of_a_function():
    gain, affine = us.Param(2.0), Affine()
    with pytest.raises(us.KindError, match=r"share the weights.*gain"):
        copy.deepcopy(us.Chain(affine, lambda x: gain * x))
    twin = copy.deepcopy(us.Chain(affine.forward, us.negative))
    affine.w.value = 0
    assert twin([1.0]) == -3


@pytest.mark.parametrize("shape", [(4, 4), (3, 12), (12, 3)])
def test_orthogonal(shape):
    assert_allclose(np.linalg.svd(us.init.orthogonal(shape, seed=0))[1], 1)


def test_the_spread_of_first_values():
    assert abs(us.init.glorot((3, 40, 60), seed=0)).max() == pytest.approx((6 / 300) ** 0.5, 1e-2)
    assert us.init.normal(9000, std=3, seed=0).std() == pytest.approx(3, 0.03)
    drawn = us.init.uniform(9000, 2, 5, seed=0)
    assert_allclose([drawn.min(), drawn.max()], [2, 5], 1e-2)


@pytest.mark.parametrize("name", us.init.__all__)
def test_first_values_follow_the_seed(name):
    draw = getattr(us.init, name)
    assert_array_equal(draw((3, 3), seed=1), draw((3, 3), seed=1))
    np.random.seed(0)
    first, second = draw((3, 3)), draw((3, 3))
    np.random.seed(0)
    assert_array_equal(draw((3, 3)), first)
    assert (first != second).all()
