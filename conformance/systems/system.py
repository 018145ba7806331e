"""A random system as a net, with data to run it on and the answers in NumPy."""

import numpy as np

import unspool as us
from conformance import sequences
from conformance.systems.generator import Generator
from conformance.systems.terms import as_signals, in_numpy

BATCH, STEPS = 5, 8


class System(us.Net):
    """`(x, z) -> {"y": outputs, "draws": random terms}`, where `z` is per-sequence."""

    per_sequence = ("z",)

    def __init__(self, seed, dtype="float64", may_draw=True):
        self.terms, self.seed = Generator(seed, may_draw), seed
        self.weights = {k: us.Param(v, dtype=dtype) for k, v in self.terms.weights.items()}
        rng = np.random.default_rng(seed)
        self.x = rng.normal(size=(BATCH, STEPS, self.terms.x.width))
        self.z = rng.normal(size=(BATCH, self.terms.z.width))
        self.mask = rng.random((BATCH, STEPS)) < np.array([[1], [0.8], [0], [0.5], [0.8]])
        self.mask[1, :2] = self.mask[4, -2:] = False
        self.reset = rng.random((BATCH, STEPS)) < 0.15
        print(self.terms)  # pytest shows it when a test fails.

    def forward(self, x, z):
        count, values = len(self.terms.outputs), {"x": x, "z": z, **self.weights}
        signals = as_signals([*self.terms.outputs, *self.terms.draws], values)
        return {"y": signals[:count], "draws": [draw + 0 * us.step() for draw in signals[count:]]}

    def values(self):
        return {"x": self.x, "z": self.z, **self.terms.weights}

    def gaps(self, steps=slice(None)):
        """The inputs, with NaN in the gaps, and the keywords of a call on some of the steps."""
        keywords = {"mask": self.mask[:, steps], "reset": self.reset[:, steps], "seed": self.seed}
        return (sequences.poisoned(self.x, self.mask)[:, steps], self.z), keywords

    def expected(self, draws, values=None, backward=False):
        """`y` with gaps, by recursion in NumPy on each sequence, which may be turned around."""
        values = values or self.values()
        found = [np.zeros((BATCH, STEPS, term.width)) for term in self.terms.outputs]
        for row, steps in sequences.pieces((BATCH, STEPS), self.mask, self.reset):
            steps = steps[::-1] if backward else steps
            own = {**values, "x": values["x"][row, steps], "z": values["z"][row]}
            drawn = {term: draw[row, steps] for term, draw in zip(self.terms.draws, draws)}
            for y, part in zip(found, in_numpy(self.terms.outputs, own, len(steps), drawn)):
                y[row, steps] = part
        return found
