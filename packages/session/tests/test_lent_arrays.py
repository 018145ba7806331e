"""A large array goes to the native kernel with no copy, however it lies in memory."""

import sys

import keras
import numpy as np
import pytest

import unspool_ir as us
from unspool_session import Trainer, tf
from unspool_unroll import unroll


def misaligned(values):
    memory = np.empty(values.size + 16, np.float32)
    start = (4 - memory.ctypes.data) % 64 // 4
    array = memory[start : start + values.size].reshape(values.shape)
    array[...] = values
    return array


@pytest.mark.parametrize("loss", ["mse", keras.losses.MeanSquaredError()], ids=["ours", "keras"])
@pytest.mark.parametrize("is_writeable", [True, False])
def test_the_loss_is_right_and_the_arrays_are_let_go_unchanged(loss, is_writeable):
    values = np.random.default_rng(0).normal(size=(2, 4, 300, 8)).astype(np.float32)
    x, y = map(misaligned, values)
    x.flags.writeable = y.flags.writeable = is_writeable
    gain = us.Param(2.0)
    trainer = Trainer(tf(unroll(us.net(lambda x: gain * x)), "native"), loss, "sgd")
    before = sys.getrefcount(x)
    assert trainer.step(x, y) == pytest.approx(np.mean((2 * x - y) ** 2), rel=1e-5)
    for _ in range(10):
        trainer.step(x, y)
    assert sys.getrefcount(x) <= before + 1  # TensorFlow's thread may not be done with the last.
    np.testing.assert_array_equal([x, y], values)
