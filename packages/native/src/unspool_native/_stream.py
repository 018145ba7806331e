"""The shortest path from a call of `unroll1` to its kernel."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from unspool_ir.compiler import CHANGES, Array, Feed, Rate, State, Stream, linked_variable
from unspool_native._direct import CallRecord, DirectRun
from unspool_native._kernel import load_runtime

# The state before a step, the one after, and the one that the next writes: a failure loses nothing.
_STATES = 3


class DirectStream(Stream):
    """Keeps its own inputs, outputs, states and packed weights, so a step only copies and calls.

    Args:
        feed: A call like those to come, with the state to go on from.
        build: Nests the outputs.
        is_diverted: Whether a call must take the ordinary path all the same.
    """

    def __init__(
        self,
        run: DirectRun,
        feed: Feed,
        build: Callable[[Any], Any],
        is_diverted: Callable[[], bool] = bool,
    ) -> None:
        graph, runtime = run.graph, load_runtime()
        self._direct, self._kernel = run, run.kernel(stateful=True)
        self._build, self._is_diverted = build, is_diverted
        self._fed, self._made = [np.empty_like(x) for x in feed.inputs], run.new_outputs(feed)
        self._inputs, self._outputs = (
            [x[:, 0] if graph[at].rate is Rate.STEP else x for x, at in zip(arrays, indices)]
            for arrays, indices in ((self._fed, graph.inputs), (self._made, graph.outputs))
        )
        self._slots = [(x, x.shape, x.dtype) for x in self._inputs]
        self._only_output = self._outputs[0] if isinstance(build(self._outputs), ndarray) else None
        start = feed.state or {}
        self._states = [[start[name].copy() for name in run.state_names] for _ in range(_STATES)]
        arena = runtime.unspool_new_arena()
        weakref.finalize(self, runtime.unspool_free_arena, arena).atexit = False
        self._calls = [
            CallRecord(feed.rows, 1, 0, 0, run.threads, arena=arena) for _ in range(_STATES)
        ]
        self._addresses = [(self._kernel.address, ctypes.addressof(call)) for call in self._calls]
        # This form keeps Python's lock, which is quicker, and keeps two threads off one arena.
        self._run = ctypes.cast(
            runtime.unspool_run, ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
        )
        self._turn, self._has_stepped = 0, False
        self._weights: list[Array] = []
        self._changes = -1

    def step(self, xs: tuple[Any, ...]) -> Any:
        if len(xs) != len(self._slots) or self._is_diverted():
            return None
        for x, (slot, shape, dtype) in zip(xs, self._slots):
            if (
                type(x) is not ndarray
                or x.shape != shape
                or (x.dtype is not dtype and x.dtype.kind != dtype.kind)
            ):
                return None
            slot[...] = x
        if self._changes != CHANGES[0]:
            self._refresh()
        turn = self._turn
        if self._run(*self._addresses[turn]):
            raise self._calls[turn].failure(self._kernel)
        self._turn, self._has_stepped = (turn + 1) % _STATES, True
        if self._only_output is not None:
            return self._only_output.copy()
        return self._build(output.copy() for output in self._outputs)

    def _refresh(self) -> None:
        params = self._kernel.program.params
        # A TensorFlow variable can change unseen, so it has to be looked at on every step.
        self._changes = -1 if any(linked_variable(param) for param in params) else CHANGES[0]
        weights = [param.value for param in params]
        if self._calls[0].inputs and all(new is old for new, old in zip(weights, self._weights)):
            return
        self._weights, fixed = weights, self._direct.fixed_inputs(self._kernel)
        for turn, call in enumerate(self._calls):
            before, after = self._states[turn], self._states[(turn + 1) % _STATES]
            call.point_at([*self._fed, *fixed, *before], [*self._made, *after])
            call.is_prepared = False

    def states(self) -> tuple[State | None, State]:
        before, after = (
            {name: x.copy() for name, x in zip(self._direct.state_names, self._states[turn])}
            for turn in (self._turn - 1, self._turn)
        )
        return before if self._has_stepped else None, after
