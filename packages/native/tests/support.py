"""Nets and helpers for these tests, in a module that a new process can import too."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import unspool_ir as us
from unspool_ir import t
from unspool_native import native
from unspool_unroll import flip, unroll

ROOT = Path(__file__).parents[3]
INPUTS = 5


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


class LSTM(us.Net):
    def __init__(self, units=19, seed=0, dtype="float32"):
        self.units = units
        self.W = us.Param(normal(INPUTS, 4 * units, seed=seed) / 2, dtype=dtype)
        self.U = us.Param(normal(units, 4 * units, seed=seed) / units**0.5, dtype=dtype)
        self.start = us.Param(normal(units, seed=seed), dtype=dtype)

    def forward(self, x):
        h, c = us.state(self.units, init=self.start), us.state(self.units)
        i, f, g, o = us.split(x @ self.W + h[t - 1] @ self.U, 4)
        c[t] = us.sigmoid(f) * c[t - 1] + us.sigmoid(i) * us.tanh(g)
        h[t] = us.sigmoid(o) * us.tanh(c[t])
        return h


def both_ways():
    forward, backward = LSTM(7), flip(LSTM(7, seed=1))
    return us.net(lambda x: us.concatenate([forward(x), backward(x)]))


def running_sum(x):
    total = us.state(x.shape)
    total[t] = total[t - 1] + x
    return total


def check_running_sum(model=None, rows=2, steps=3):
    model = model or native(unroll(us.net(running_sum)))
    x = normal(rows, steps, INPUTS)
    np.testing.assert_allclose(model(x), x.cumsum(1), atol=1e-5)


def gappy(rows, steps):
    """A mask with gaps and an empty row, and resets."""
    mask, reset = normal(rows, steps) > -0.8, normal(rows, steps, seed=1) > 1.5
    mask[-1] = False
    return {"mask": mask, "reset": reset}


def results(model, x, **keywords):
    """The output, and the gradients of the input and of each weight."""
    y = model(x, **keywords)
    (dx,) = model.backward(normal(*y.shape, seed=2), x, **keywords)
    found = {"y": y, "dx": dx} | {name: p.grad.copy() for name, p in model.params().items()}
    model.update(0)
    return found


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        scale = np.abs(wanted).max()
        assert scale > 0, name
        np.testing.assert_allclose(actual[name], wanted, 0, tolerance * scale, err_msg=name)


def start(function, *arguments, **environment):
    """Calls a test module's `function` in a new process. A variable that is None is unset."""
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    program = f"import {module} as module; module.{function.__name__}(*{arguments!r})"
    env = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, env=env, text=True, **pipes)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output
