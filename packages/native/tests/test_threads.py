"""Threads, forks, and what a kernel leaves of the processor's state."""

import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unspool_ir as us
from packages.native.tests.support import (
    INPUTS,
    LSTM,
    assert_close,
    gappy,
    normal,
    output_of,
    results,
    start,
)
from unspool_native import _threads, native
from unspool_unroll import unroll

TASKS = "/proc/self/task"


@pytest.mark.parametrize(
    ("units", "rows", "steps"), [(19, 41, 40), (260, 3, 6)], ids=["by rows", "within products"]
)
def test_any_number_of_threads_gives_the_same(units, rows, steps):
    net, x, keywords = LSTM(units), normal(rows, steps, INPUTS), gappy(rows, steps)
    alone = results(native(unroll(net), threads=1), x, **keywords)
    assert_close(alone, results(unroll(net), x, **keywords))
    for threads in (2, 5, 1000):
        model = native(unroll(net), threads=threads)
        shared, again = results(model, x, **keywords), results(model, x, **keywords)
        assert_close(shared, alone, 2e-6)  # Only the order of sums differs,
        assert_close(again, shared, 0)  # and that is fixed by the number of threads.


def test_many_callers_at_once():
    model = native(unroll(LSTM()), threads=2)
    inputs = [normal(16, 100, INPUTS, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(list(pool.map(model, inputs)), [model(x) for x in inputs])


def run_before_and_after_a_fork():
    model, x = native(unroll(LSTM()), threads=3), normal(24, 200, INPUTS)
    expected = model(x)
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(len(os.listdir(TASKS)) if np.array_equal(model(x), expected) else 0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    np.testing.assert_array_equal(model(x), expected)


@pytest.mark.skipif(not os.path.isdir(TASKS), reason="threads are counted in /proc")
def test_a_forked_child_gets_the_same_on_threads_of_its_own():
    assert int(output_of(start(run_before_and_after_a_fork))) == 3


def test_denormals_are_flushed_inside_a_kernel_and_not_after_it():
    def bits_of_half(x):  # Compared as integers, since a flushing processor misreads denormals.
        return (x * np.float32(0.5)).view("int32")

    table = us.Param(np.ones(2))
    model = native(us.net(lambda x, at: x * 0.5 * table[at]))
    tiny = np.full((1, 1), np.finfo("float32").tiny)
    assert model(tiny, [1]).view("int32") == 0
    assert bits_of_half(tiny) == 1 << 22
    with pytest.raises(us.RangeError):
        model(tiny, [2])
    assert bits_of_half(tiny) == 1 << 22


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({"cpu.max": ""}, math.inf),
        ({}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert _threads.cpu_quota(str(tmp_path)) == expected


@pytest.mark.parametrize(("quota", "expected"), [(0.1, 1), (2.5, 3), (math.inf, 8)])
def test_the_default_number_of_threads_keeps_to_quota_and_affinity(monkeypatch, quota, expected):
    monkeypatch.setattr(_threads, "cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert _threads.usable_cpus() == expected
