"""Every layer, with the case's weights in place of its own."""

import numpy as np

import unspool as us
from conformance.catalogue import cells
from conformance.catalogue.case import ARGUMENTS, Group, each_step, over_time, weight
from conformance.catalogue.images import convolved, pooled
from conformance.sequences import shifted


def with_weights(layer, **weights):
    for name, param in weights.items():
        assert getattr(layer, name).shape == param.shape
        setattr(layer, name, param)
    return layer


def layer_case(name, make, expected, takes="x", form=over_time, **shapes):
    def equations(*values):
        return with_weights(make(), **dict(zip(shapes, values[1:])))(values[0])

    weights = {key: weight(*shape) for key, shape in shapes.items()}
    return form(name, equations, expected, **{takes: ARGUMENTS[takes]}, **weights)


def _gated(gates):
    return {"W": (3, gates * 5), "U": (5, gates * 5), "b": (gates * 5,)}


def _bidirectional(x, W, U, B):
    ahead = with_weights(us.layers.RNN(3, 3), W=W, U=U, b=B)
    return us.layers.Bidirectional(ahead, with_weights(us.layers.RNN(3, 3), W=U, U=W, b=B))(x)


def _standardised(m, gamma, beta):
    return (m - m.mean(-1, keepdims=True)) / np.sqrt(m.var(-1, keepdims=True) + 1e-3) * gamma + beta


POINTWISE = [
    layer_case(
        "Dense",
        lambda: us.layers.Dense(4, 5, activation="tanh"),
        lambda m, W, b: np.tanh(m @ W + b),
        "m",
        each_step,
        W=(4, 5),
        b=(5,),
    ),
    layer_case(
        "Embedding",
        lambda: us.layers.Embedding(3, 17),
        lambda token, W: W[token],
        "token",
        each_step,
        W=(3, 17),
    ),
    layer_case(
        "LayerNorm",
        lambda: us.layers.LayerNorm(4),
        _standardised,
        "m",
        each_step,
        gamma=(4,),
        beta=(4,),
    ),
    layer_case(
        "Conv2D",
        lambda: us.layers.Conv2D(2, 3, kernel_size=(2, 3), strides=2, padding="same"),
        lambda image, W, b: convolved(image, W, (2, 2), "same") + b,
        "image",
        each_step,
        W=(2, 3, 2, 3),
        b=(3,),
    ),
    each_step(
        "MaxPool",
        lambda image: us.layers.MaxPool(2)(image),
        lambda image: pooled(np.max, image, (2, 2), (2, 2)),
    ),
    each_step(
        "AvgPool",
        lambda image: us.layers.AvgPool((3, 2), strides=1)(image),
        lambda image: pooled(np.mean, image, (3, 2), (1, 1)),
    ),
    each_step("Reshape", lambda m: us.layers.Reshape((2, -1))(m), lambda m: m.reshape(2, 6)),
]

RECURRENT = [
    layer_case("RNN", lambda: us.layers.RNN(3, 5), cells.rnn, **_gated(1)),
    layer_case(
        "LSTM", lambda: us.layers.LSTM(3, 5, peepholes=True), cells.lstm, **_gated(4), P=(3, 5)
    ),
    layer_case("GRU", lambda: us.layers.GRU(3, 5), cells.gru, **_gated(3) | {"b": (2, 15)}),
    layer_case(
        "GRU reset before", lambda: us.layers.GRU(3, 5, reset_after=False), cells.gru, **_gated(3)
    ),
    layer_case("MinGRU", lambda: us.layers.MinGRU(3, 5), cells.min_gru, W=(3, 10), b=(10,)),
    layer_case("SLSTM", lambda: us.layers.SLSTM(3, 5), cells.slstm, **_gated(4)),
    layer_case(
        "Conv1D",
        lambda: us.layers.Conv1D(3, 5, kernel_size=3, dilation=2),
        lambda x, W, b: shifted(x, -4) @ W[0] + shifted(x, -2) @ W[1] + x @ W[2] + b,
        W=(3, 3, 5),
        b=(5,),
    ),
    over_time(
        "Bidirectional",
        _bidirectional,
        lambda x, W, U, B: np.hstack([cells.rnn(x, W, U, B), cells.rnn(x[::-1], U, W, B)[::-1]]),
        W=weight(3, 3),
    ),
]

GROUPS = {"layers": Group(POINTWISE), "cells": Group(RECURRENT, reads_time=True)}
