"""Times the steps of Keras's `model.fit`, without what it spends on starting an epoch."""

import time

import keras
import numpy as np

from conformance.benchmarks.problem import LEARNING_RATE, Problem
from conformance.benchmarks.sides import Runner

_BATCHES = 24
_UNTIMED = 2  # The input pipeline is still filling.


class _Stopwatch(keras.callbacks.Callback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.ends = []

    def on_train_batch_end(self, batch, logs=None):
        if batch + 1 >= _UNTIMED:
            self.ends.append(time.perf_counter())
            if len(self.ends) > 2 and self.ends[-1] - self.ends[0] > self.seconds:
                self.model.stop_training = True


def fit_runner(problem: Problem, layer, weights, xla: bool, prepare=None) -> Runner:
    """A runner for a model of one layer. `prepare` is called once the layer has weights."""
    model = keras.Sequential([keras.Input(problem.x.shape[1:]), layer])
    model.compile(keras.optimizers.SGD(LEARNING_RATE), "mse", jit_compile=xla)
    if prepare:
        prepare()

    def fit(x, y, *callbacks):
        options = {"batch_size": len(problem.x), "shuffle": False, "verbose": 0}
        return model.fit(x, y, callbacks=list(callbacks), **options).history["loss"][0]

    def sample(seconds):
        stopwatch = _Stopwatch(seconds)
        fit(*(np.tile(data, (_BATCHES, 1, 1)) for data in (problem.x, problem.y)), stopwatch)
        return np.diff(stopwatch.ends).tolist()

    return Runner(lambda: fit(problem.x, problem.y), weights, sample)
