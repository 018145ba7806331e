"""Says where a loss or a gradient stopped being finite."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unspool_ir import NotFiniteError, Param
from unspool_ir.compiler import (
    Feed,
    Graph,
    Node,
    Rate,
    first_not_finite,
    loss_gradient_graph,
    without_gradient_marks,
)

_UNCHANGED = "No weight has changed"


def not_finite(graph: Graph, params: Sequence[Param], feed: Feed) -> NotFiniteError:
    """Replays an objective on the reference. That is slow, so it stops at the first bad row."""
    graph = replace(graph, outputs=graph.outputs[:1])
    forward, backward = without_gradient_marks(graph), loss_gradient_graph(graph, params)
    rows = [_row(graph, feed, row) for row in range(feed.rows)]
    for row in sorted(rows, key=lambda row: all(np.isfinite(x).all() for x in row.inputs)):
        if found := first_not_finite(backward, row):
            in_loss = first_not_finite(forward, row)
            node, place = in_loss or found
            what = "the loss" if in_loss else "a gradient"
            cause, remedy = _cause(node, place, is_forward=bool(in_loss))
            return NotFiniteError(
                f"{what} is not finite: {cause}. {_UNCHANGED}. {remedy}", node.source
            )
    return NotFiniteError(
        f"the loss or a gradient overflowed when it was summed. {_UNCHANGED}. "
        "Scale the data down, or lower the learning rate"
    )


def _row(graph: Graph, feed: Feed, row: int) -> Feed:
    at = slice(row, row + 1)
    shared = [graph[index].rate is Rate.SHARED for index in graph.inputs]
    return feed._replace(
        inputs=[x if is_shared else x[at] for x, is_shared in zip(feed.inputs, shared)],
        rows=1,
        mask=None if feed.mask is None else feed.mask[at],
        reset=None if feed.reset is None else feed.reset[at],
        state=None if feed.state is None else {name: x[at] for name, x in feed.state.items()},
        first_row=row,
    )


def _cause(node: Node, place: str, is_forward: bool) -> tuple[str, str]:
    if node.op == "input":
        return (
            f"{node.name} holds a NaN or an infinity{place}",
            "Leave a step out with mask=, or a missing target with weight=0",
        )
    if node.op == "param":
        return (
            f"the weight {node.name or 'in the loss'} holds a NaN or an infinity",
            "Give it a finite value, and lower the learning rate",
        )
    if node.op in ("offset", "first"):
        return f"the carried state holds a NaN or an infinity{place}", "Reset the model"
    equation = "the equation below" if node.source else "the loss"
    where = f"{node.op} in {equation}" if is_forward else f"the derivative of {equation}"
    return (
        f"{where} first gave a NaN or an infinity{place}",
        "Keep its arguments in range, or lower the learning rate",
    )
