"""Recognises loops that are linear in their state, which a parallel scan can run."""

from unspool_ir.compiler import Graph
from unspool_unroll._schedule import Stage

_MOST_STATES = 4  # Each round of a scan multiplies matrices of this size.


def delays(graph: Graph, loop: Stage) -> list[int]:
    """The offsets through which a loop reads itself."""
    inside = set(loop.nodes)
    return [at for at in loop.nodes if graph[at].op == "offset" and graph[at].args[0] in inside]


def is_linear(graph: Graph, loop: Stage) -> bool:
    """Whether each element of each state is a weighted sum of the same element one step away."""
    inside, states = set(loop.nodes), delays(graph, loop)
    if len(states) > _MOST_STATES or any(abs(graph[at].attrs["by"]) != 1 for at in states):
        return False
    for node in map(graph.__getitem__, loop.nodes):
        varies = [arg in inside for arg in node.args]
        allowed = {
            "multiply": sum(varies) == 1,
            "divide": varies == [True, False],
            "where": not varies[0],
        }
        is_affine = allowed.get(node.op, node.op in ("add", "subtract", "negative", "offset"))
        if not is_affine or node.spec != graph[states[0]].spec or node.dtype != "float":
            return False
    return True
