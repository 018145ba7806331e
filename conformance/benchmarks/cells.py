"""The cells as a careful user of a scan writes them, shared by the peers that need one.

`project` is all that can be done for the whole sequence at once, and `step` is the rest.
`xp` has the array functions of whichever framework runs them.
"""

from collections.abc import Callable
from typing import NamedTuple

from conformance.benchmarks.problem import EPSILON


class Cell(NamedTuple):
    project: Callable  # (xp, weights, x) -> projected
    step: Callable  # (xp, weights, state, projected at one step) -> (state, output)
    state_shapes: Callable  # units -> the shapes of one row's state


def _affine(xp, w, x):
    return x @ w["W"] + w["b"]


def _dropped(w, h):
    return h * w["keep"] if "keep" in w else h


def _lstm(xp, w, state, p):
    h, c = state
    i, f, g, o = xp.split(p + _dropped(w, h) @ w["U"], 4, -1)
    c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
    h = xp.sigmoid(o) * xp.tanh(c)
    return (h, c), h


def _gru(xp, w, state, p):
    (h,) = state
    xz, xr, xn = xp.split(p, 3, -1)
    hz, hr, hn = xp.split(h @ w["U"] + w["bh"], 3, -1)
    candidate = xp.tanh(xn + xp.sigmoid(xr + hr) * hn)
    h = candidate + xp.sigmoid(xz + hz) * (h - candidate)
    return (h,), h


def _slstm(xp, w, state, p):
    h, c, n, m = state
    i, f, z, o = xp.split(p + h @ w["U"], 4, -1)
    new_m = xp.maximum(f + m, i)
    write, keep = xp.exp(i - new_m), xp.exp(f + m - new_m)
    c, n = keep * c + write * xp.tanh(z), keep * n + write
    h = xp.sigmoid(o) * c / n
    return (h, c, n, new_m), h


def _unit_scale(xp, v):
    return v * xp.rsqrt(xp.mean(v * v, axis=-1, keepdims=True) + EPSILON)


def _normalise(xp, v):
    return _unit_scale(xp, v - xp.mean(v, axis=-1, keepdims=True))


def _normalised_input(xp, w, x):
    return _normalise(xp, x @ w["W"]) * w["gx"] + w["b"]


def _normalised(xp, w, state, p):
    h, c = state
    i, f, g, o = xp.split(p + _normalise(xp, _dropped(w, h) @ w["U"]) * w["gh"], 4, -1)
    c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
    h = xp.sigmoid(o) * xp.tanh(_normalise(xp, c) * w["gc"] + w["bc"])
    return (h, c), h


def _mingru_terms(xp, w, x):
    gate, candidate = xp.split(_affine(xp, w, x), 2, -1)
    z = xp.sigmoid(gate)
    return 1 - z, z * candidate


def _mingru(xp, w, state, p):
    h = p[0] * state[0] + p[1]
    return (h,), h


def _multilag(xp, w, state, p):
    h = xp.tanh(p + state[0] @ w["U1"] + state[3] @ w["U4"])
    return (h, *state[:3]), h


def _weather(xp, w, x):
    rain, demand = xp.split(x, 2, -1)
    return rain * w["g_rain"], demand * w["g_drying"]


def _catchment(xp, w, state, p):
    (soil, river), (rain, demand) = state, p
    wetness = xp.tanh(soil / (10 * w["g_capacity"]))
    runoff = rain * wetness * wetness
    flow = xp.sigmoid(w["b_release"]) * (river + runoff)
    return (soil + rain - runoff - demand * wetness, river + runoff - flow), flow


def _matrix_terms(xp, w, x):
    query, key, value = xp.split(x @ w["W"], 3, -1)
    decay, rate = xp.split(xp.sigmoid(x @ w["Wg"] + w["bg"]), 2, -1)
    return query, _unit_scale(xp, key) * key.shape[-1] ** -0.5, value, decay, rate


def _matrix(xp, w, state, p):
    query, key, value, decay, rate = p
    error = rate * (value - xp.sum(key[:, :, None] * state[0], axis=1))
    memory = decay[:, :, None] * state[0] + key[:, :, None] * error[:, None, :]
    return (memory,), xp.sum(query[:, :, None] * memory, axis=1)


def _vectors(count):
    return lambda n: [(n,)] * count


CELLS = {
    "lstm": Cell(_affine, _lstm, _vectors(2)),
    "gru": Cell(_affine, _gru, _vectors(1)),
    "slstm": Cell(_affine, _slstm, _vectors(4)),
    "normalised": Cell(_normalised_input, _normalised, _vectors(2)),
    "mingru": Cell(_mingru_terms, _mingru, _vectors(1)),
    "multilag": Cell(_affine, _multilag, _vectors(4)),
    "catchment": Cell(_weather, _catchment, _vectors(2)),
    "matrix": Cell(_matrix_terms, _matrix, lambda n: [(n, n)]),
}
