"""State, resets, lengths and truncated gradients, alike on every back end."""

import numpy as np
import pytest

import unspool as us
from conformance.compare import assert_is_gradient, assert_same, taken_gradients
from unspool import t

RNG = np.random.default_rng(0)
X, DY = RNG.normal(size=(2, 3, 8, 2))


class Echo(us.Net):
    """Two lags, a trained init, a lag of the input, a counter and a first value."""

    def __init__(self):
        self.U = us.Param(us.init.orthogonal((2, 2), seed=0), dtype="float64")
        self.start = us.Param([0.3, -0.2], dtype="float64")

    def forward(self, x):
        h = us.state(2, init=self.start)
        h[t] = us.tanh(x - x[t - 2] + h[t - 1] @ self.U - h[t - 3] / 2)
        return h + us.first(x) * us.cos(us.step())


def test_state_has_one_layout_and_moves_between_back_ends(on):
    net = Echo()
    whole = us.unroll(net)(X)
    model, stream, reference = (
        on(us.unroll(net, stateful=True)),
        on(us.unroll1(net)),
        us.unroll1(net),
    )
    parts = [model(X[:, :2])]
    shapes = {name: entry.shape for name, entry in model.state.items()}
    assert shapes == {"step": (3,), "h": (3, 3, 2), "x": (3, 2, 2), "x.first": (3, 2)}
    stream.state = model.state
    parts += [stream(X[:, k])[:, None] for k in (2, 3, 4)]
    reference.state = stream.state
    parts.append(reference(X[:, 5])[:, None])
    model.state = reference.state
    parts.append(model(X[:, 6:]))
    assert_same(np.concatenate(parts, 1), whole)
    assert_same(model.state, us.unroll(net).apply(None, X)[0])


def test_a_stream_follows_resets_new_weights_and_new_batches(on):
    def story(stream):
        net, told = stream.net, []
        for k in range(8):
            told += [stream(X[:, k]), stream.state]
            if k == 2:
                stream.reset([1])
            if k == 4:
                net.U.value = net.U.value.T
            if k == 5:
                with pytest.raises(us.ShapeError, match=r"reset\(\)"):
                    stream(X[:2, k])
        told += [stream.backward(DY[:, 7], X[:, 7]), taken_gradients(net.params())]
        stream.reset()
        return [*told, stream(X[:, 0]), stream(X[:, 1].tolist()), stream.state]

    assert_same(story(on(us.unroll1(Echo()))), story(us.unroll1(Echo())))


def test_apply_and_stateless_leave_the_state_alone(on):
    model = on(us.unroll(Echo(), stateful=True))
    y = model(X)
    before = model.state
    assert_same(model.apply(None, X), (before, y))
    assert_same(us.stateless(model)(X), y)
    assert us.stateless(model).backend == model.backend
    assert_same(model.state, before, tolerance=0)


def test_backward_replays_from_the_state_before_the_call(on):
    net = Echo()
    model, reference = on(us.unroll(net, stateful=True)), us.unroll(net)
    model(X[:, :2])
    before = model.state
    model(X[:, 2:4])
    (dx,) = model.backward(DY[:, :2], X[:, 2:4])
    gradients = {"x": dx, **taken_gradients(net.params())}

    def loss(values):
        net.U.value, net.start.value = values["U"], values["start"]
        return np.sum(DY[:, :2] * reference.apply(before, values["x"])[1])

    assert_is_gradient(
        gradients, loss, {"x": X[:, 2:4], "U": net.U.value, "start": net.start.value}
    )
    assert model.state["step"].tolist() == [4, 4, 4]


def test_lengths_equal_shorter_sequences(on):
    net, lengths = Echo(), [8, 0, 3]
    summary = us.net(lambda x: (net(x), us.last(net(x)), us.flip(net)(x)))
    padded = np.where(np.arange(8)[:, None] < np.reshape(lengths, (3, 1, 1)), X, np.nan)
    ahead, final, behind = on(us.unroll(summary))(padded, lengths=lengths)
    for row, n in enumerate(lengths):
        expected = us.unroll(summary).single(X[row, :n])
        assert_same((ahead[row, :n], final[row], behind[row, :n]), expected)
        assert not ahead[row, n:].any()
        assert not behind[row, n:].any()


def test_a_reset_in_a_gap_at_the_end_of_a_call_waits_for_the_next_step(on):
    net = Echo()
    model = on(us.unroll(net, stateful=True))
    gap, nowhere = np.tile([False, True], (3, 1)), np.zeros((3, 2), bool)
    model(X[:, :2], mask=~gap, reset=gap)
    assert_same(model(X[:, 2:4], mask=~nowhere, reset=nowhere), us.unroll(net)(X[:, 2:4]))


def test_a_net_that_reads_no_other_step_runs_on_a_batch(on):
    layer = us.layers.Dense(2, 3, dtype="float64", seed=0)
    model, w = on(layer), layer.W.value
    assert_same(model(X[:, 0]), X[:, 0] @ w)
    assert_same(model.backward(np.ones((3, 3)), X[:, 0]), (np.ones((3, 3)) @ w.T,))
    model.update(0.5)
    assert_same(model(X[:, 0]), X[:, 0] @ (w - 0.5 * X[:, 0].T @ np.ones((3, 3))) - 1.5)


def test_outputs_do_not_change_after_they_were_read(on):
    stream, x = on(us.unroll1(us.net(lambda x: (x, x[t - 1])))), np.float32(X[:, 0])
    read = []
    for _ in range(4):
        read.append((stream(x), stream.state))
        x += 1
    fresh = us.unroll1(stream.net)
    expected = [(fresh(X[:, 0] + k), fresh.state) for k in range(4)]
    assert_same(read, expected, tolerance=1e-6)
