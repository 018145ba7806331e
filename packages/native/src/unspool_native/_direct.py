"""Calls kernels on NumPy arrays, with no TensorFlow in between."""

import ctypes
from collections.abc import Sequence

import numpy as np

from unspool_ir import ArgumentError, BackendError, Error, RangeError
from unspool_ir.compiler import (
    SINGULAR,
    Array,
    Feed,
    Graph,
    State,
    out_of_range,
    state_specs,
)
from unspool_native._kernel import Kernel, compile_kernel, load_runtime

_BAD_INDEX, _SINGULAR = 1, 2


class CallRecord(ctypes.Structure):
    """`Call` of kernel.h."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("rows", "steps", "seed", "first_row", "threads")),
        *((name, ctypes.c_void_p) for name in ("mask", "reset", "inputs", "outputs", "arena")),
        *((name, ctypes.c_int64) for name in ("is_prepared", "outcome", "site", "index", "limit")),
    )

    def point_at(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        tables = [
            (ctypes.c_void_p * len(side))(*(a.ctypes.data for a in side))
            for side in (inputs, outputs)
        ]
        self.inputs, self.outputs = map(ctypes.addressof, tables)
        self.kept = (tables, inputs, outputs)

    def failure(self, kernel: Kernel) -> Error:
        if self.outcome not in (_BAD_INDEX, _SINGULAR):
            return BackendError("out of memory. Use a smaller batch or shorter sequences")
        source = kernel.program.sites[self.site].source
        if self.outcome == _SINGULAR:
            return ArgumentError(SINGULAR, source)
        return RangeError(out_of_range(self.index, self.limit), source)


class DirectRun:
    """A graph as a function of a `Feed`, whose arrays must be as `Feed` says."""

    def __init__(self, graph: Graph, threads: int, checkpointing: bool = False) -> None:
        self.graph, self.threads, self._checkpointing = graph, threads, checkpointing
        self.state_names = list(state_specs(graph))
        self._kernels: dict[bool, Kernel] = {}
        self._run = load_runtime().unspool_run

    def kernel(self, stateful: bool) -> Kernel:
        if stateful not in self._kernels:
            self._kernels[stateful] = compile_kernel(
                self.graph, stateful=stateful, checkpointing=self._checkpointing
            )
        return self._kernels[stateful]

    def fixed_inputs(self, kernel: Kernel) -> list[Array]:
        """The current weights, and the constants."""
        weights = [np.asarray(p.value, self.graph.real, order="C") for p in kernel.program.params]
        return weights + kernel.program.constants

    def new_outputs(self, feed: Feed) -> list[Array]:
        graph, leading = self.graph, (feed.rows, feed.steps)
        nodes = [graph[at] for at in graph.outputs]
        return [np.empty((*leading[: n.rate], *n.shape), graph.numpy_dtype(n.dtype)) for n in nodes]

    def __call__(self, feed: Feed) -> tuple[list[Array], State | None]:
        kernel = self.kernel(feed.state is not None)
        before = [] if feed.state is None else [feed.state[name] for name in self.state_names]
        outputs, after = self.new_outputs(feed), [np.empty_like(entry) for entry in before]
        call = CallRecord(feed.rows, feed.steps, feed.seed, feed.first_row, self.threads)
        call.mask, call.reset = (
            None if x is None else x.ctypes.data for x in (feed.mask, feed.reset)
        )
        call.point_at([*feed.inputs, *self.fixed_inputs(kernel), *before], outputs + after)
        if self._run(kernel.address, ctypes.addressof(call)):
            raise call.failure(kernel)
        return outputs, None if feed.state is None else dict(zip(self.state_names, after))
