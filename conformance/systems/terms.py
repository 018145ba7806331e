"""A system as plain data, read once as unspool's equations and once by recursion in NumPy."""

import functools
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax

import unspool as us
from unspool import t


@dataclass(eq=False)
class Term:
    """A vector of `width`. A state's `args` are its init and then its definition."""

    op: str
    width: int
    args: list = field(default_factory=list)
    detail: object = None

    def __str__(self):
        if self.op in ("state", "weight", "input"):
            return self.detail
        detail = [] if self.detail is None else [self.detail]
        return f"{self.op}({', '.join(map(str, self.args + detail))})"


class _NumPy:
    sigmoid, softmax = staticmethod(expit), staticmethod(softmax)

    def __getattr__(self, name):
        return getattr(np, name)


POINTWISE = {
    "tanh": lambda xp, a: xp.tanh(a),
    "sin": lambda xp, a: xp.sin(a),
    "sigmoid": lambda xp, a: xp.sigmoid(a),
    "softmax": lambda xp, a: xp.softmax(a),
    "softsign": lambda xp, a: a / (1 + abs(a)),
    "centred": lambda xp, a: xp.tanh(a - a.mean() / 2),
    "leaky": lambda xp, a: xp.where(a > 0.1, xp.tanh(a), xp.tanh(a) / 4),
    "add": lambda xp, a, b: a + b,
    "subtract": lambda xp, a, b: a - b,
    "multiply": lambda xp, a, b: a * b,
    "maximum": lambda xp, a, b: xp.maximum(a, b - 0.01),
    "blend": lambda xp, gate, a, b: xp.sigmoid(gate) * a + (1 - xp.sigmoid(gate)) * b,
    "matmul": lambda xp, a, w: a @ w,
    "concatenate": lambda xp, a, b: xp.concatenate([a, b]),
}
REDUCTIONS = {
    "first": lambda steps: steps[0],
    "last": lambda steps: steps[-1],
    "time_sum": lambda steps: np.sum(steps, 0),
    "time_mean": lambda steps: np.mean(steps, 0),
    "time_max": lambda steps: np.max(steps, 0),
}


def as_signals(terms, values):
    """The signal of each term. `values` maps names to inputs and `Param`s."""
    undefined = []

    @functools.cache
    def signal(term):
        if term.op == "state":
            undefined.append(term)
            return us.state(term.width, signal(term.args[0]), name=term.detail)
        args = [signal(arg) for arg in term.args]
        if term.op in POINTWISE:
            return POINTWISE[term.op](us, *args)
        if term.op in REDUCTIONS:
            return getattr(us, term.op)(*args)
        match term.op:
            case "input" | "weight":
                return us.asarray(values[term.detail])
            case "constant":
                return us.asarray(np.full(term.width, term.detail))
            case "part":
                return args[0][term.detail : term.detail + term.width]
            case "offset":
                return (us.outside(*args) if len(args) == 2 else args[0])[t + term.detail]
            case "window":
                return args[0][t + term.detail[0] : t + term.detail[1]].mean(0)
            case "step":
                return us.cos(us.step() + np.arange(term.width))
            case "draw":
                return us.random.uniform(term.width, per_sequence=term.detail == "once")

    signals = [signal(term) for term in terms]
    while undefined:
        state = undefined.pop()
        signal(state)[t] = signal(state.args[1])
    return signals


def in_numpy(terms, values, steps, draws):
    """Each term over one sequence. `draws` maps each random term to its values."""

    def read(term, k, fill=None):
        if 0 <= k < steps:
            return value(term, k)
        fill = fill or (term.args[0] if term.op == "state" else None)
        return np.zeros(term.width) if fill is None else value(fill, 0)

    @functools.cache
    def value(term, k):
        if term.op in POINTWISE:
            return POINTWISE[term.op](_NumPy(), *(value(arg, k) for arg in term.args))
        if term.op in REDUCTIONS:
            return REDUCTIONS[term.op]([value(term.args[0], at) for at in range(steps)])
        match term.op:
            case "state":
                return value(term.args[1], k)
            case "input" | "weight":
                return values[term.detail][k] if term.detail == "x" else values[term.detail]
            case "constant":
                return np.full(term.width, term.detail)
            case "part":
                return value(term.args[0], k)[term.detail : term.detail + term.width]
            case "offset":
                return read(term.args[0], k + term.detail, *term.args[1:])
            case "window":
                return np.mean([read(term.args[0], k + by) for by in range(*term.detail)], 0)
            case "step":
                return np.cos(k + np.arange(term.width))
            case "draw":
                return draws[term][k]

    return [np.array([value(term, k) for k in range(steps)]) for term in terms]
