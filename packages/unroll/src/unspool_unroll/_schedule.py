"""Decides what loops: each cycle does, and all else runs over the whole sequence at once."""

from typing import NamedTuple

from unspool_ir.compiler import Graph, components, direction


class Stage(NamedTuple):
    """One node that runs over all steps at once, or the nodes of one loop.

    Attributes:
        direction: 1 for a loop forward in time, -1 for one backward, 0 for no loop.
    """

    nodes: tuple[int, ...]
    direction: int


def schedule(graph: Graph) -> list[Stage]:
    """The stages of `graph`, each after all that it reads."""
    return [Stage(members, direction(graph, members)) for members in components(graph)]


def loop_numbers(graph: Graph) -> dict[int, int]:
    """For each node on a cycle, the number of its loop, counted from 1 in running order."""
    loops = [stage for stage in schedule(graph) if stage.direction]
    return {index: number for number, loop in enumerate(loops, 1) for index in loop.nodes}
