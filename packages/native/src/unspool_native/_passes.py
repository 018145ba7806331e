"""Which pass over time computes each node, and what a later pass recomputes instead of storing."""

import math

from unspool_ir.compiler import OPS, TIME_REDUCTIONS, Graph, Node, Rate, reachable
from unspool_native._memory import VECTOR, VIEWS
from unspool_unroll.compiler import Stage, assign_levels

# Storing a vector and loading it in a later pass costs about this many cheap operations.
_COST_OF_STORING = 3
_CHEAP = frozenset(
    {"add", "subtract", "multiply", "negative", "maximum", "minimum", "abs", "relu", "where"}
    | {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "logical_not"}
)


def assign_passes(graph: Graph, stages: list[Stage]) -> list[int]:
    """The pass of each node. Even passes run forward in time, and odd ones backward.

    A per-sequence node is computed just before its pass. A reduction over time adds up during its
    pass, so its readers come later.
    """
    stage_of = {index: number for number, stage in enumerate(stages) for index in stage.nodes}
    reads, parity, anchors = {}, {}, set()
    for number, stage in enumerate(stages):
        args = {arg for index in stage.nodes for arg in graph[index].args}
        reads[number] = [
            (stage_of[arg], int(graph[arg].op in TIME_REDUCTIONS))
            for arg in sorted(args)
            if stage_of[arg] != number and graph[arg].rate is not Rate.SHARED
        ]
        node = graph[stage.nodes[0]]
        if stage.direction or node.op == "offset":
            parity[number] = int(stage.direction < 0 if stage.direction else node.attrs["by"] > 0)
        if stage.direction or node.op in TIME_REDUCTIONS:
            anchors.add(number)
    levels = assign_levels(reads, anchors, parity)
    return [levels[stage_of[index]] for index in range(len(graph.nodes))]


def is_short_input(graph: Graph, node: Node) -> bool:
    """Whether `node` is a per-step input smaller than a vector, or one element of any."""
    source = graph[node.args[0]] if node.op == "slice" and node.size == 1 else node
    return source.op == "input" and source.rate is Rate.STEP and node.size < VECTOR


def _compared_sums(graph: Graph) -> set[int]:
    """The sums whose last bit matters, as when the gradient of `max` looks for the winner.

    Made twice, a sum may be fused with a product only once, and so be rounded in two ways.
    """
    compared = [
        arg
        for node in graph.nodes
        if node.op in ("equal", "not_equal") and all(graph[a].op != "const" for a in node.args)
        for arg in node.args
    ]

    def sources(index: int) -> tuple[int, ...]:
        node = graph[index]
        return node.args if node.op in VIEWS or node.op in _CHEAP else ()

    return {at for at in reachable(compared, sources) if graph[at].op in ("add", "subtract")}


def choose_recomputed(graph: Graph, passes: list[int], checkpointing: bool) -> set[int]:
    """The per-step nodes that a later pass makes again from their arguments or their history."""
    wanted = {
        arg
        for index, node in enumerate(graph.nodes)
        for arg in node.args
        if graph[arg].rate is Rate.STEP and passes[arg] < passes[index]
    }
    for index in reversed(range(len(graph.nodes))):
        if index in wanted and graph[index].op in VIEWS:
            wanted.add(graph[index].args[0])
    # A whole history serves every offset of a signal, and the signal itself.
    remembered = set()
    if not checkpointing:
        remembered = {graph[index].args[0] for index in wanted if graph[index].op == "offset"}
    cost = [0.0] * len(graph.nodes)
    recomputed, exact = set(), _compared_sums(graph)
    for index, node in enumerate(graph.nodes):
        if node.rate is not Rate.STEP or index in remembered:
            continue
        if is_short_input(graph, node):
            continue  # Read straight onto a tape, it is not fetched row by row a second time.
        missing = [arg for arg in set(node.same_step_args) if cost[arg]]
        if node.op == "offset":
            cost[index] = 0 if node.args[0] in remembered else math.inf
        elif node.op in VIEWS or not node.args or (node.op in _CHEAP and index not in exact):
            cost[index] = (node.op in _CHEAP) + sum(cost[arg] for arg in missing)
        else:
            cost[index] = math.inf
        is_expansion = (
            OPS[node.op].elementwise and 2 * sum(graph[a].size for a in node.args) < node.size
        )
        if cost[index] <= _COST_OF_STORING or node.op in VIEWS or is_expansion:
            recomputed.add(index)
            cost[index] = min(cost[index], 1) if is_expansion else cost[index]
        elif index in wanted:
            cost[index] = 0
    return recomputed
