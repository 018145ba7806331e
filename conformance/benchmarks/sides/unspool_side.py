"""unspool, through its public interface alone."""

from functools import partial

import keras

import unspool as us
import unspool_session  # noqa: F401  (so that no import counts towards the first step)
from conformance.benchmarks.equations import MODELS
from conformance.benchmarks.problem import LEARNING_RATE, Problem
from conformance.benchmarks.sides import Runner
from conformance.benchmarks.sides.keras_fit import fit_runner


def variants(case, side):
    backend = "xla" if side == "unspool-xla" else "native"
    return {backend: partial(_build, backend=backend)}


def _build(problem: Problem, backend: str) -> Runner:
    case, x = problem.case, problem.x
    params = {name: us.Param(value) for name, value in problem.weights.items()}
    net = MODELS[case.model](case, params)

    def weights():
        return {name: param.value for name, param in params.items()}

    if case.work == "fit":
        return fit_runner(problem, us.keras.Layer(net), weights, xla=False)
    model = us.tf(us.unroll1(net) if case.work == "stream" else us.unroll(net), backend=backend)
    if case.work != "train":
        return Runner(lambda: model(x))
    loss = "cross_entropy" if case.model == "characters" else "mse"
    trainer = us.Trainer(model, loss=loss, optimizer=keras.optimizers.SGD(LEARNING_RATE))
    return Runner(lambda: float(trainer.step(x, problem.y, **problem.extras)), weights)
