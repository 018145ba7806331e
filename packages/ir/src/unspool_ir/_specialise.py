"""Passes that fix what a traced graph leaves open."""

from dataclasses import replace

from unspool_ir._cycles import reads_future
from unspool_ir._graph import Graph
from unspool_ir._rewrite import rewrite
from unspool_ir._signal import Signal, apply, broadcast, constant, node_of


def specialise(graph: Graph, *, training: bool, stateful: bool) -> Graph:
    """The graph for one kind of call.

    1. `training` and `place` become constants, and a `where` on a constant picks its branch.
    2. A node keeps its `slot` only if it reads the past and state is carried.
    """
    if not stateful:
        graph = replace(graph, carries=())

    def rule(index: int, args: list[Signal]) -> Signal | None:
        node = graph[index]
        if node.op == "training":
            return constant(training, "bool")
        if node.op == "place":
            return constant(node.attrs["number"], "int")
        if node.op == "where" and node_of(args[0]).op == "const" and not args[0].shape:
            return broadcast(args[1] if node_of(args[0]).attrs["value"] else args[2], node.shape)
        if "slot" in node.attrs and (not stateful or reads_future(node)):
            return apply(node.op, *args, **{k: v for k, v in node.attrs.items() if k != "slot"})
        return None

    return rewrite(graph, rule)


def without_gradient_marks(graph: Graph) -> Graph:
    """Drops the ops that only speak to the gradient pass, so no back end meets them."""
    marks = ("stop_gradient", "custom_gradient")
    if graph.ops.isdisjoint(marks):
        return graph
    return rewrite(graph, lambda index, args: args[0] if graph[index].op in marks else None)
