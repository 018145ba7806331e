"""The recurrent cells as their papers give them, for one sequence of shape `(time, inputs)`."""

import numpy as np
from scipy.special import expit as sigmoid


def rnn(xs, W, U, b):
    hs = [np.zeros(len(U))]
    for x in xs:
        hs.append(np.tanh(x @ W + hs[-1] @ U + b))
    return np.array(hs[1:])


def lstm(xs, W, U, b, P=(0, 0, 0)):
    hs, c = [np.zeros(len(U))], 0
    for x in xs:
        i, f, g, o = np.split(x @ W + hs[-1] @ U + b, 4)
        c = sigmoid(f + P[1] * c) * c + sigmoid(i + P[0] * c) * np.tanh(g)
        hs.append(sigmoid(o + P[2] * c) * np.tanh(c))
    return np.array(hs[1:])


def gru(xs, W, U, b):
    """With two rows of biases, the reset gate acts after the product."""
    hs, (Uz, Ur, Ug) = [np.zeros(len(U))], np.split(U, 3, axis=1)
    outer, inner = b if b.ndim == 2 else (b, 0 * b)
    bz, br, bg = np.split(inner, 3)
    for x in xs:
        h, (xz, xr, xg) = hs[-1], np.split(x @ W + outer, 3)
        z, r = sigmoid(xz + h @ Uz + bz), sigmoid(xr + h @ Ur + br)
        g = np.tanh(xg + (r * (h @ Ug + bg) if b.ndim == 2 else (r * h) @ Ug))
        hs.append(z * h + (1 - z) * g)
    return np.array(hs[1:])


def min_gru(xs, W, b):
    hs = [0]
    for z, g in zip(*np.split(xs @ W + b, 2, axis=1)):
        hs.append(hs[-1] + sigmoid(z) * (g - hs[-1]))
    return np.array(hs[1:])


def slstm(xs, W, U, b):
    """Without the stabiliser, which must change nothing."""
    hs, c, n = [np.zeros(len(U))], 0, 0
    for x in xs:
        i, f, g, o = np.split(x @ W + hs[-1] @ U + b, 4)
        c, n = sigmoid(f) * c + np.exp(i) * np.tanh(g), sigmoid(f) * n + np.exp(i)
        hs.append(sigmoid(o) * c / n)
    return np.array(hs[1:])
