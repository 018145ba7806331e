"""The scheduler and the passes, for back ends. Like `unspool_ir.compiler`, it is not stable."""

from unspool_ir.compiler import Graph
from unspool_unroll._products import merge_sibling_products, split_joined_products
from unspool_unroll._regroup import regroup_sums
from unspool_unroll._schedule import Stage, loop_numbers, schedule
from unspool_unroll._simplify import simplify
from unspool_unroll._static import StaticNet, known_trace

__all__ = [
    "Stage",
    "StaticNet",
    "known_trace",
    "loop_numbers",
    "optimise",
    "regroup_sums",
    "schedule",
    "simplify",
]


def optimise(graph: Graph) -> Graph:
    """The passes that suit every back end. They run before the gradient, which inherits them."""
    return simplify(merge_sibling_products(split_joined_products(simplify(graph))))
