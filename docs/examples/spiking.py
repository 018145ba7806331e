"""Teach a spiking neuron to fire at given times, by a surrogate gradient: python spiking.py"""

import keras
import matplotlib.pyplot as plt
import numpy as np

import unspool as us
from unspool import t

SYNAPSES, STEPS = 200, 400
WANTED = [60, 130, 170, 260, 350]


@us.custom_gradient
def fire(excess):
    """A step, with the slope of a fast sigmoid (Zenke and Ganguli 2018)."""
    return excess > 0, lambda dy: dy / (1 + 10 * abs(excess)) ** 2


def leaky(x, keep):
    total = us.state(x.shape)
    total[t] = keep * total[t - 1] + x
    return total


class Neuron(us.Net):
    """Leaky integrate-and-fire, with a threshold of 1."""

    def __init__(self):
        self.w = us.Param(us.init.normal(SYNAPSES, 0.02, seed=0))

    def forward(self, inputs):
        v, spike = us.state(()), us.state(())
        v[t] = 0.9 * v[t - 1] * (1 - us.stop_gradient(spike[t - 1])) + leaky(inputs @ self.w, 0.7)
        spike[t] = fire(v - 1)
        return spike, v


def distance(output, target):
    """Van Rossum's distance between spike trains: a loss with a memory of its own."""
    spike, _ = output
    return leaky(spike - target, 0.9) ** 2


def main(updates=500):
    inputs = np.random.default_rng(0).random((1, STEPS, SYNAPSES)) < 0.02
    target = np.isin(np.arange(STEPS), WANTED)[None]
    model = us.tf(us.unroll(Neuron()))
    before = model.single(inputs[0])
    optimizer = keras.optimizers.Adam(0.003)
    us.fit(model, (inputs, target), distance, optimizer, epochs=updates, progress=False)
    after = model.single(inputs[0])

    _, panels = plt.subplots(2, figsize=(9, 4), sharex=True, sharey=True, layout="constrained")
    for axes, name, (spikes, v) in zip(panels, ("before", "after"), (before, after)):
        fired = np.flatnonzero(spikes)
        print(f"{name} training it fires at {fired.tolist()}; wanted {WANTED}")
        axes.vlines(WANTED, -0.5, 1.5, color="0.85", linewidth=5, label="wanted")
        axes.plot(v, linewidth=1, label="potential")
        axes.plot(fired, v[fired], "r.", label="spike")
        axes.set(ylabel=name)
    panels[0].legend(ncols=3, loc="upper right")
    panels[1].set(xlabel="step")
    plt.savefig("spiking.png")
    return np.flatnonzero(before[0]), np.flatnonzero(after[0])


if __name__ == "__main__":
    main()
