"""`checkpointing=True` trades time for memory, and changes no result."""

import re
from pathlib import Path

import numpy as np
import pytest

import unspool_ir as us
from packages.native.tests.support import (
    INPUTS,
    LSTM,
    assert_close,
    both_ways,
    gappy,
    normal,
    output_of,
    results,
    start,
)
from unspool_ir import t
from unspool_native import native
from unspool_unroll import unroll

STATUS = Path("/proc/self/status")


def reduced():
    cell = LSTM(7)

    def centred(x):
        h = cell(x)
        return (h[t - 3] - us.time_mean(h)) * us.time_max(h) + us.last(h) * us.first(h)

    return us.net(centred)


@pytest.mark.parametrize("make", [LSTM, both_ways, reduced])
def test_gradients_are_those_of_the_reference(make):
    net = make()
    model = native(unroll(net), checkpointing=True)
    for rows, steps, keywords in [
        (1, 2, {}),
        (2, 200, {}),
        (3, 90, {"lengths": [90, 0, 47]}),
        (9, 60, gappy(9, 60)),
    ]:
        x = normal(rows, steps, INPUTS)
        assert_close(results(model, x, **keywords), results(unroll(net), x, **keywords))


def peak_kilobytes():
    return int(re.search(r"VmHWM:\s*(\d+)", STATUS.read_text())[1])


def print_memory_of_a_long_gradient(checkpointing):
    cell = LSTM(64)
    model = native(unroll(us.net(lambda x: us.sum(cell(x)))), checkpointing=checkpointing)
    x, dy = np.ones((2, 30_000, INPUTS), "float32"), np.ones((2, 30_000), "float32")
    model.backward(dy[:, :2], x[:, :2])
    before = peak_kilobytes()
    model.backward(dy, x)
    print(peak_kilobytes() - before)


@pytest.mark.skipif(not STATUS.exists(), reason="memory is read from /proc")
def test_a_long_sequence_takes_far_less_memory():
    plain, checkpointed = (
        int(output_of(start(print_memory_of_a_long_gradient, flag))) for flag in (False, True)
    )
    print(f"{plain} kB, and {checkpointed} kB with checkpointing")
    assert checkpointed < plain / 5
