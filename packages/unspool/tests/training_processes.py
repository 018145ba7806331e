"""Runs that need processes of their own: `python training_processes.py FOLDER SCENARIO...`.

TensorFlow is imported once but never started here, so each run is a cheap fork. Results go to
`.npz` files in the folder, for the tests to compare.
"""

import json
import multiprocessing
import os
import socket
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import unspool as us
import unspool_session  # noqa: F401

FORK = multiprocessing.get_context("fork")
PATIENCE = 240


def train(strategy=None, seed=5, weights_seed=0, **settings):
    """Ragged rows in uneven batches (the last has one row), dropout, carried state and clipping."""
    random = np.random.default_rng(0)
    x = [random.normal(size=(length, 3)) for length in random.integers(1, 12, size=11)]
    y = [np.cumsum(sequence[:, :2], 0) for sequence in x]
    # Too large for one of the messages that the chief sends.
    table = us.Param(us.init.normal(20_000, seed=weights_seed), trainable=False)
    net = us.Chain(
        lambda x: x + table[-3:],
        us.layers.GRU(6, seed=weights_seed),
        us.layers.Dropout(0.2),
        us.layers.Dense(2, seed=1),
    )
    rate = keras.optimizers.schedules.ExponentialDecay(0.02, 10, 0.8)
    with (strategy or tf.distribute.get_strategy()).scope():
        optimizer = keras.optimizers.Adam(rate, clipnorm=0.3, use_ema=True, ema_momentum=0.5)
    model = us.tf(us.unroll(net))
    history = us.fit(
        model,
        (x, y),
        "mse",
        optimizer,
        epochs=6,
        batch_size=5,
        truncate=4,
        seed=seed,
        strategy=strategy,
        **settings,
    )
    return {name: param.value for name, param in net.params().items()} | dict(history)


def started(function, *arguments):
    process = FORK.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def finished(*processes):
    for process in processes:
        process.join(PATIENCE)
        assert process.exitcode == 0, f"a run ended with {process.exitcode}"


def killed(process):
    process.kill()
    process.join()


class Signals:
    """A callback that lets another process wait for some steps, and slows them so that it can."""

    def __init__(self):
        self._steps = FORK.Semaphore(0)

    def on_step(self, report):
        self._steps.release()
        time.sleep(0.004)

    def wait(self, steps):
        for _ in range(steps):
            assert self._steps.acquire(timeout=PATIENCE), "the run takes no steps"


def alone(result, settings):
    np.savez(result, **train(**settings))


def kills(folder):
    settings = {"checkpoint": folder / "killed", "checkpoint_every": 1}
    random = np.random.default_rng(0)
    for _ in range(4):
        signals = Signals()
        run = started(alone, folder / "cut", settings | {"callbacks": [signals]})
        signals.wait(random.integers(2, 8))
        time.sleep(random.uniform(0, 0.02))
        killed(run)
    finished(started(alone, folder / "resumed", settings))


def worker(number, ports, result, settings):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    task = {"type": "worker", "index": number}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # Only the chief has the right weights and seed, and only it can see the checkpoint.
    own = {"seed": 99, "weights_seed": 99, "checkpoint": f"{result}.unused"} if number else {}
    np.savez(f"{result}{number}", **train(strategy, **settings | own))


def pair(port, result, settings):
    return [started(worker, number, [port, port + 1], result, settings) for number in (0, 1)]


def workers(folder):
    interfaces = [name for _, name in socket.if_nameindex()]
    assert not any(name.startswith(("e", "w")) for name in interfaces), "run me under unshare -n"
    settings = {"checkpoint": folder / "whole"}
    finished(*pair(20000, folder / "worker", settings))
    settings, signals = {"checkpoint": folder / "run", "checkpoint_every": 1}, Signals()
    chief, other = pair(20010, folder / "cut", settings | {"callbacks": [signals]})
    signals.wait(20)
    killed(other)
    killed(chief)  # As a cluster's scheduler does, before it starts all workers again.
    (folder / "at_the_kill.npz").write_bytes((folder / "run" / "checkpoint.npz").read_bytes())
    finished(*pair(20020, folder / "recovered", settings))


def mirrored(folder):
    def on_three_devices():
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 3
        )
        strategy = tf.distribute.MirroredStrategy([f"/CPU:{number}" for number in range(3)])
        with strategy.scope():
            np.savez(folder / "mirrored", **train(strategy))
        gain = us.Param(1.0)
        trainer = us.Trainer(us.net(lambda x: us.log(gain * x)), "mae", "sgd", strategy=strategy)
        try:
            trainer.step([1.0, 2.0, -1.0], np.zeros(3))
        except us.NotFiniteError as error:
            (folder / "error.txt").write_text(str(error))
        np.savez(folder / "after", loss=trainer.step([np.e] * 3, np.zeros(3)), gain=gain.value)

    finished(started(on_three_devices))


if __name__ == "__main__":
    results = Path(sys.argv[1])
    finished(started(alone, results / "one", {}))
    for scenario in sys.argv[2:]:
        {"kills": kills, "workers": workers, "mirrored": mirrored}[scenario](results)
