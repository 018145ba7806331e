"""Makes a random system from a seed. Those with an even seed read no future."""

import random

import numpy as np

from conformance.systems.terms import REDUCTIONS, Term

_WIDTHS = (1, 2, 3, 3, 5, 9, 17)
_LAGS = (1, 1, 1, 2, 3, 5)
_BOUNDED = ("tanh", "tanh", "sin", "sigmoid", "softmax", "softsign", "centred", "leaky")


class Generator:
    """Builds loops and the terms between them.

    Attributes:
        weights: The value of each weight, by name.
        outputs: Per-step terms.
        draws: The random terms.
        states: The states, in the order they were made.
    """

    def __init__(self, seed, may_draw=True):
        self._may_draw = may_draw
        self.is_causal = seed % 2 == 0
        self._random, self._rng = random.Random(seed), np.random.default_rng(seed)
        self._pick, self._chance = self._random.choice, lambda p: self._random.random() < p
        self.weights, self.draws, self.states = {}, [], []
        self.x, self.z = (Term("input", self._pick(_WIDTHS), detail=name) for name in "xz")
        self._ready = [self.x]
        for _ in range(self._pick((1, 2, 2, 3))):
            self._loop(-1 if self.is_causal else self._pick((-1, 1)))
            if self._chance(0.5):
                self._ready.append(self._mixed(self._pick(_WIDTHS), []))
        self.outputs = [self._ready[-1], *self._random.sample(self._ready[1:], 1)]

    def _weight(self, *shape):
        for name, value in self.weights.items():
            if value.shape == shape and self._chance(0.2):  # Some weights are used twice.
                return Term("weight", shape[-1], detail=name)
        name = f"w{len(self.weights)}"
        scale = 1 / np.sqrt(shape[0] if len(shape) == 2 else 4)
        self.weights[name] = np.float32(self._rng.normal(size=shape) * scale).astype(float)
        return Term("weight", shape[-1], detail=name)

    def _fitted(self, term, width):
        if term.width == width and self._chance(0.5):
            return term
        if term.width > width and self._chance(0.3):
            return Term("part", width, [term], self._random.randrange(term.width - width + 1))
        return Term("matmul", width, [term, self._weight(term.width, width)])

    def _per_sequence(self, width):
        match self._pick(("constant", "weight", "input", "reduction")):
            case "constant":
                return Term("constant", width, detail=self._pick((0.0, 0.0, 0.5)))
            case "weight":
                return self._weight(width)
            case "input":
                return self._fitted(self.z, width)
        source = self._pick(self._ready)
        op = "first" if self.is_causal else self._pick(list(REDUCTIONS))
        return self._fitted(Term(op, source.width, [source]), width)

    def _moved(self, term, sign):
        """`term` at other steps, all of which lie in the direction of `sign`."""
        lag = self._pick(_LAGS)
        if self._chance(0.2):
            return Term("window", term.width, [term], (-lag - 1, 0) if sign < 0 else (1, lag + 2))
        if self._chance(0.2):
            term = Term("sin", term.width, [term])  # This reads zero outside, whatever the init.
        fill = [self._per_sequence(term.width)] if self._chance(0.2) else []
        moved = Term("offset", term.width, [term, *fill], sign * lag)
        return Term("offset", term.width, [moved], sign) if self._chance(0.1) else moved

    def _outside_term(self, width):
        if self._chance(0.15):
            return self._per_sequence(width)
        if self._chance(0.1):
            return Term("step", width)
        if self._chance(0.15) and self._may_draw:
            self.draws.append(Term("draw", width, detail=self._pick(("once", "each step"))))
            return self.draws[-1]
        term = self._pick(self._ready)
        if self._chance(0.4):
            return self._moved(term, -1 if self.is_causal else self._pick((-1, 1)))
        return term

    def _mixed(self, width, needed):
        """A bounded function of all of `needed`, the latest signal and some other terms."""
        others = [self._outside_term(width) for _ in range(self._pick((0, 1, 1, 2)))]
        terms = [*needed, self._ready[-1], *others]
        self._random.shuffle(terms)
        while len(terms) > 1:
            op = self._pick(
                ("add", "add", "subtract", "multiply", "maximum", "concatenate", "blend")
            )
            count = 3 if op == "blend" and len(terms) > 2 else 2
            op, args = "add" if op == "blend" and count == 2 else op, terms[:count]
            if op == "concatenate":
                terms[:count] = [Term(op, args[0].width + args[1].width, args)]
            else:
                terms[:count] = [Term(op, width, [self._fitted(arg, width) for arg in args])]
        biased = Term("add", width, [self._fitted(terms[0], width), self._weight(width)])
        return Term(self._pick(_BOUNDED), width, [biased])

    def _loop(self, sign):
        states = []
        for _ in range(self._pick((1, 1, 2, 3))):
            width, name = self._pick(_WIDTHS), f"h{len(self.states) + len(states)}"
            states.append(Term("state", width, [self._per_sequence(width)], name))
        for at, state in enumerate(states):
            needed = [self._moved(states[at - 1], sign)]
            needed += [self._moved(self._pick(states), sign)] * self._chance(0.6)
            needed += [states[at - 1]] if at and self._chance(0.6) else []
            state.args.append(self._mixed(state.width, needed))
        self.states += states
        self._ready += states

    def __str__(self):
        lines = [f"{s}[t] = {s.args[1]}, from {s.args[0]}" for s in self.states]
        return "\n".join([*lines, "return " + ", ".join(map(str, self.outputs))])
