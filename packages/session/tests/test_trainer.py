"""Trainer: optimizers, who holds the weights, state and interrupts."""

import gc
import signal
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import unspool_ir as ir
import unspool_session as session
from unspool_ir import t
from unspool_session import Trainer, _private
from unspool_session._training.learner import Learner
from unspool_unroll import unroll, unroll1

O = keras.optimizers  # noqa: E741
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(6, 3)).astype("f"), RANDOM.normal(size=(6, 2)).astype("f")


class Line(ir.Net):
    def __init__(self, dtype="float32"):
        self.W = ir.Param(np.arange(6).reshape(3, 2) / 5 - 0.4, dtype=dtype)
        self.b = ir.Param([0.5, -0.25], dtype=dtype)

    def forward(self, x):
        return x @ self.W + self.b

    def descended(self, rate=0.1):
        """The weights after one step of plain descent, by hand."""
        slope = (X @ self.W.value + self.b.value - Y) * 2 / Y.size
        return self.W.value - rate * X.T @ slope, self.b.value - rate * slope.sum(0)


def on_graph(model):
    return session.tf(model, backend="graph")


def sgd(net, rate=0.1):
    return Trainer(on_graph(net), "mse", O.SGD(rate))


def assert_descends(trainer, net):
    W, b = net.descended()
    trainer.step(X, Y)
    np.testing.assert_allclose(net.W.value, W, atol=1e-6)
    np.testing.assert_allclose(net.b.value, b, atol=1e-6)


def without_decay_of_b():
    optimizer = O.AdamW(0.05, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["^b", "bias"])  # Keras 3.8 sees a path.
    return optimizer


OPTIMIZERS = {
    **{name: lambda name=name: O.get(name) for name in ("adadelta", "adafactor", "adagrad")},
    **{name: lambda name=name: O.get(name) for name in ("adamax", "ftrl", "lion", "nadam")},
    "lamb": lambda: O.Lamb(0.05),
    "schedule": lambda: O.SGD(O.schedules.CosineDecay(0.2, 5), momentum=0.9, nesterov=True),
    "clipnorm": lambda: O.Adam(0.05, clipnorm=0.1, amsgrad=True),
    "global_clipnorm": lambda: O.SGD(0.1, global_clipnorm=0.3),
    "clipvalue": lambda: O.RMSprop(0.05, clipvalue=0.1, centered=True),
    "weight_decay": without_decay_of_b,
    "ema": lambda: O.Adam(0.05, use_ema=True, ema_momentum=0.7, ema_overwrite_frequency=3),
    "accumulation": lambda: O.Adam(0.05, gradient_accumulation_steps=3, clipnorm=0.5),
    "loss_scale_factor": lambda: O.SGD(0.1, loss_scale_factor=64.0),
    "loss_scaling": lambda: O.LossScaleOptimizer(O.SGD(0.1)),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_an_optimizer_gives_the_numbers_of_plain_keras(make):
    net = Line()
    peer = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    peer.set_weights([net.W.value, net.b.value])
    peer.compile(make(), "mse", run_eagerly=True)
    trainer = Trainer(session.tf(net), "mse", make())
    for k in range(7):
        x, y = np.roll(X, k, 0)[:4], np.roll(Y, k, 0)[:4]
        peer.train_step((tf.constant(x), tf.constant(y)))
        trainer.step(x, y)
        for ours, theirs in zip((net.W, net.b), peer.get_weights()):
            np.testing.assert_allclose(ours.value, theirs, atol=2e-6)
    assert not np.array_equal(net.W.value, Line().W.value)


def test_the_learning_rate_may_be_assigned_between_steps():
    net = Line()
    trainer = sgd(net, 0.7)
    trainer.step(X, Y)
    trainer.optimizer.learning_rate = 0.1
    assert_descends(trainer, net)


def test_a_value_that_was_read_never_changes():
    net = Line()
    trainer, read = sgd(net), []
    for _ in range(4):
        read.append((net.W.value, net.W.value.copy()))
        trainer.step(X, Y)
    for view, copy in read:
        assert not view.flags.writeable
        np.testing.assert_array_equal(view, copy)
    assert not np.array_equal(read[-1][0], net.W.value)


def test_every_model_sees_trained_and_assigned_weights():
    net = Line()
    model, trainer = on_graph(net), sgd(net)
    model(X)
    assert_descends(trainer, net)
    for run in (model, net):
        np.testing.assert_allclose(run(X), X @ net.W.value + net.b.value, atol=1e-6)
    net.W.value = np.ones((3, 2))
    assert_descends(trainer, net)


def test_two_trainers_share_params():
    net = Line()
    first, second = sgd(net), sgd(net)
    for trainer in (first, second, second, first, first):
        assert_descends(trainer, net)


def test_weights_that_live_in_variables_are_trained():
    net = Line()
    variables, trainer = on_graph(net).variables, sgd(net)
    assert_descends(trainer, net)
    np.testing.assert_array_equal(variables[0], net.W.value)
    variables[0].assign(np.ones((3, 2), "f"))
    assert_descends(trainer, net)


def test_trainable_may_be_toggled_and_a_frozen_knob_turned():
    net = Line()
    net.b.trainable = False
    optimizer = O.SGD(0.1, use_ema=True, ema_momentum=0.0, ema_overwrite_frequency=1)
    trainer = Trainer(on_graph(net), "mse", optimizer)
    for knob in ([0.5, 1.0], [2.0, 3.0]):
        net.b.value = knob
        W, _ = net.descended()
        trainer.step(X, Y)
        np.testing.assert_allclose(net.W.value, W, atol=1e-6)
        assert net.b.value.tolist() == knob
    net.b.trainable = True
    assert_descends(trainer, net)
    net.W.trainable = net.b.trainable = False
    with pytest.raises(ir.ArgumentError, match="nothing to train"):
        trainer.step(X, Y)


def test_a_moving_average_never_turns_a_frozen_knob_back():
    net = Line()
    net.b.trainable = False
    trainer = Trainer(on_graph(net), "mse", O.SGD(0.0, use_ema=True, ema_overwrite_frequency=1))
    trainer.step(X, Y)
    net.b.value = [5.0, 5.0]
    assert trainer.step(X, Y) == trainer.step(X, Y)


def test_an_optimizer_goes_on_in_a_second_trainer_but_not_on_other_weights():
    nets, optimizers = [Line(), Line()], [O.Adam(0.1), O.Adam(0.1)]
    whole = Trainer(on_graph(nets[0]), "mse", optimizers[0])
    for _ in range(2):
        whole.step(X, Y)
        Trainer(on_graph(nets[1]), "mse", optimizers[1]).step(X, Y)
    np.testing.assert_array_equal(nets[0].W.value, nets[1].W.value)
    with pytest.raises(ir.ArgumentError, match="built for other weights"):
        Trainer(on_graph(Line()), "mse", optimizers[0]).step(X, Y)


def test_a_dropped_trainer_is_freed_and_its_weights_live_on():
    net = Line()
    trainer, (W, _) = sgd(net), net.descended()
    trainer.step(X, Y)
    optimizer = weakref.ref(trainer.optimizer)
    del trainer
    gc.collect()
    assert optimizer() is None
    np.testing.assert_allclose(net.W.value, W, atol=1e-6)


def test_float64_is_trained_in_float64():
    net = Line("float64")
    W, _ = net.descended(0.125)
    sgd(net, 0.125).step(X, Y)
    np.testing.assert_allclose(net.W.value, W, atol=1e-14, rtol=0)


def test_a_bare_net_is_trained():
    net = Line()
    assert_descends(Trainer(net, "mse", O.SGD(0.1)), net)


def running_sum():
    gain = ir.Param(1.0)

    def equations(x):
        h = ir.state(())
        h[t] = h[t - 1] + gain * x
        return h

    return ir.net(equations), gain


def test_the_state_of_a_reference_model_stays_in_step():
    model = unroll(running_sum()[0], stateful=True)
    trainer, ones = Trainer(model, "mae", O.SGD(0.0)), np.ones((1, 2))
    assert trainer.step(ones, 0 * ones) == 1.5
    assert model(ones).tolist() == [[3, 4]]
    assert trainer.step(ones, 0 * ones) == 5.5
    saved = model.state
    assert trainer.step(ones, 0 * ones, state=None) == 1.5
    assert trainer.step(ones, 0 * ones, state=saved) == 7.5
    assert model.state["h"].tolist() == [[8]]
    model.reset()
    assert trainer.step(ones, 0 * ones) == 1.5


def test_a_stream_learns_a_step_at_a_time_and_no_gradient_crosses_steps():
    net, gain = running_sum()
    trainer = Trainer(on_graph(unroll1(net)), "mae", O.SGD(0.25))
    assert [trainer.step([2.0], [0.0]) for _ in range(2)] == [2, 3]
    assert gain.value == 0


def test_a_net_with_no_input_is_trained():
    slope = ir.Param(0.0)
    trainer = Trainer(on_graph(unroll(ir.net(lambda: slope * ir.step()))), "mse", O.SGD(0.3))
    trainer.step((), [[0.0, 1.0, 2.0]], steps=3)
    assert slope.value == pytest.approx(0.3 * 2 * 5 / 3)


def test_ctrl_c_during_a_step_leaves_that_whole_step(monkeypatch):
    net, gain = running_sum()
    model = on_graph(unroll(net, stateful=True))
    trainer, ones = Trainer(model, "mae", O.SGD(0.25)), np.ones((1, 1))
    trainer.step(ones, 0 * ones)
    assert gain.value == 0.75
    call = _private.FunctionCall.__call__

    def interrupted(*arguments):
        results = call(*arguments)
        signal.raise_signal(signal.SIGINT)
        return results

    monkeypatch.setattr(_private.FunctionCall, "__call__", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.step(ones, 0 * ones)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert (gain.value, model.state["h"].item()) == (0.5, 1.75)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("mse", "adamm"), ir.ArgumentError, "no optimizer named 'adamm'"),
        (("mse", O.Adam), ir.KindError, "a name or a Keras 3 optimizer"),
        (("mse", None), ir.KindError, "needs an optimizer"),
        (("categorical_crossentropy", "sgd"), ir.ArgumentError, "cross_entropy.*logits"),
        (("accuracy", "sgd"), ir.ArgumentError, "no loss named"),
        ((keras.losses.Huber, "sgd"), ir.KindError, "an instance or a function"),
        ((None, "sgd"), ir.KindError, "a loss or a metric is"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        Trainer(on_graph(Line()), *arguments)


def test_a_step_inside_tf_function_and_a_strange_strategy_are_refused():
    trainer = sgd(Line())
    with pytest.raises(ir.BackendError, match="compiled already"):
        tf.function(lambda: trainer.step(X, Y), autograph=False)()
    with pytest.raises(ir.KindError, match="MirroredStrategy"):
        Learner(on_graph(Line()), "mse", "sgd", strategy="mirrored")


def test_a_function_is_called_flat_with_its_captures_and_errors():
    total = tf.Variable(1.0)

    @tf.function(autograph=False)
    def add(x):
        return [total.assign_add(tf.debugging.check_numerics(x, "bad x")), x * 2]

    call = _private.FunctionCall(add.get_concrete_function(tf.TensorSpec([])))
    assert call([np.array(2, "f")]) == [3, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad x"):
        call([np.array(np.nan, "f")])
    assert total.numpy() == 3


def test_an_optimizer_forgets_the_strategy_that_it_was_made_under():
    with tf.distribute.MirroredStrategy(["/CPU:0"]).scope():
        optimizer = O.SGD(0.5, momentum=0.9)
    _private.forget_strategy(optimizer)
    plain = keras.Variable(1.0)
    optimizer.apply([tf.constant(1.0)], [plain])
    assert plain.numpy() == 0.5
