"""A case: equations, and the same thing in plain NumPy. The names of its arguments choose them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

WIDTH = 19  # Some whole vectors and a remainder, at any vector width up to 16.


class Argument(NamedTuple):
    """Values drawn evenly from `low` to `high`, plus `centre`."""

    shape: tuple
    low: float = -2.0
    high: float = 2.0
    kind: str = "float"
    rate: str = "step"
    centre: object = 0.0

    def draw(self, rng, batch, steps):
        leading = {"step": (batch, steps), "sequence": (batch,), "shared": ()}[self.rate]
        values = rng.uniform(self.low, self.high, leading + self.shape) + self.centre
        if self.kind == "float":  # Both precisions get the very same numbers.
            return np.asarray(values, np.float32).astype(np.float64)
        return values > 0 if self.kind == "bool" else np.floor(values).astype(np.int64)


def weight(*shape):
    return Argument(shape, -0.7, 0.7, rate="shared")


ARGUMENTS = {
    **dict.fromkeys(("a", "b"), Argument((WIDTH,))),
    **dict.fromkeys(("i", "j"), Argument((WIDTH,), -6, 7, "int")),
    **dict.fromkeys(("p", "q"), Argument((WIDTH,), kind="bool")),
    **dict.fromkeys(("x", "y"), Argument((3,))),
    **dict.fromkeys(("m", "n"), Argument((3, 4))),
    "scalar": Argument(()),
    "positive": Argument((WIDTH,), 0.2, 4),
    "unit": Argument((WIDTH,), -0.9, 0.9),
    "wide": Argument((WIDTH,), -30, 30),
    "v": Argument((4,)),
    "column": Argument((3, 1)),
    "cube": Argument((2, 3, 4)),
    "image": Argument((5, 6, 2)),
    "square": Argument((3, 3), -0.5, 0.5, centre=np.diag([4.0, 2.5, 1.5])),
    "squares": Argument((2, 3, 3), -0.5, 0.5, centre=np.diag([4.0, -2.5, 1.5])),
    "token": Argument((), 0, 3, "int"),
    "tokens": Argument((2, 3), 0, 3, "int"),
    "z": Argument((3,), rate="sequence"),
    "W": weight(3, 4),
    "U": weight(3, 3),
    "B": weight(3),
}


@dataclass(frozen=True)
class Case:
    """Equations and what they must give.

    Attributes:
        equations: From signals and `Param`s to one signal.
        expected: From one sequence's arrays, with time first where they have it, to its result.
            None leaves it to the reference, which alone defines random draws.
        slope: A function like `expected` whose gradient the case has, if that one's is not it.
        arguments: Those of `equations`, in order.
    """

    name: str
    equations: Callable
    expected: Callable | None
    slope: Callable | None = None
    arguments: dict = field(default_factory=dict)


def over_time(name, equations, expected, slope=None, **arguments):
    """A case whose NumPy takes a sequence. `arguments` replace or add to those of `ARGUMENTS`."""
    parameters = inspect.signature(equations).parameters.values()
    names = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
    chosen = {n: arguments[n] if n in arguments else ARGUMENTS[n] for n in names or arguments}
    return Case(name, equations, expected, slope, chosen)


def each_step(name, equations, expected=None, slope=None, **arguments):
    """A case whose NumPy takes one step. Without any, the equations must also run on arrays."""
    chosen = over_time(name, equations, None, **arguments).arguments
    timed = [argument.rate == "step" for argument in chosen.values()]

    def lifted(function):
        def whole(*values):
            steps = range(len(values[timed.index(True)]))
            return [function(*(v[k] if has else v for v, has in zip(values, timed))) for k in steps]

        return whole

    return Case(name, equations, lifted(expected or equations), slope and lifted(slope), chosen)


class Group(NamedTuple):
    """Cases that are compiled as one net.

    Attributes:
        reads_time: Whether they read other steps. If not, they are also tested inside a loop.
        per_sequence: Whether their results are per-sequence.
    """

    cases: list
    reads_time: bool = False
    per_sequence: bool = False
