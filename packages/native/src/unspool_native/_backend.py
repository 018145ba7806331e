"""Generated C as a back end by itself, for programs that do not have TensorFlow."""

from collections.abc import Callable
from typing import Any, TypeVar

from unspool_ir import BackendError, Model
from unspool_ir.compiler import Backend, Feed, Graph, Run, Stream, as_int, remade
from unspool_native._direct import DirectRun
from unspool_native._kernel import load_runtime
from unspool_native._prepare import native_refusal
from unspool_native._stream import DirectStream
from unspool_native._threads import usable_cpus
from unspool_unroll.compiler import optimise

AnyModel = TypeVar("AnyModel", bound=Model)


class _Native(Backend):
    name = "native"

    def __init__(self, threads: int, checkpointing: bool) -> None:
        self._threads, self._checkpointing = threads, checkpointing

    def simplify(self, graph: Graph) -> Graph:
        return optimise(graph)

    def compile(self, graph: Graph, *, stepwise: bool) -> Run:
        for node in graph.nodes:
            if why := native_refusal(graph, node):
                raise BackendError(f"{why}. Use us.tf, which leaves it to TensorFlow", node.source)
        return DirectRun(graph, self._threads, self._checkpointing)

    def open_stream(self, run: Run, feed: Feed, build: Callable[[Any], Any]) -> Stream | None:
        return DirectStream(run, feed, build) if isinstance(run, DirectRun) else None


def native(model: AnyModel, *, threads: int | None = None, checkpointing: bool = False) -> AnyModel:
    """`model`, with the same interface and weights, run by generated C with no TensorFlow.

    Args:
        model: From `unroll` or `unroll1`, or a net that reads no other step.
        threads: The most that a call may use; by default, the processors that it may run on.
        checkpointing: Stores activations for only about the square root of the steps.
    """
    load_runtime()
    count = usable_cpus() if threads is None else as_int(threads, "threads", minimum=1)
    twin: AnyModel = remade(model, _Native(min(count, 2**31), bool(checkpointing)))
    return twin
