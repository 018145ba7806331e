"""Finds the equation at which a NaN or an infinity first appeared."""

import numpy as np

from unspool_ir._backend import Feed
from unspool_ir._graph import Graph, Node, Rate
from unspool_ir._reference import Evaluation, Key


def first_not_finite(graph: Graph, feed: Feed) -> tuple[Node, str] | None:
    """The node that made an output not finite from finite arguments, and a phrase for where."""
    evaluation = Evaluation(graph, feed)

    def is_bad(key: Key) -> bool:
        return not np.isfinite(evaluation.value(key)).all()

    def causes(key: Key) -> list[Key]:
        reads = evaluation.reads(key)
        if graph[key[0]].op != "where":
            return [read for read in reads if is_bad(read)]
        condition, *branches = map(evaluation.value, reads)
        shown = [np.where(condition, branches[0], 0), np.where(condition, 0, branches[1])]
        return [read for read, part in zip(reads[1:], shown) if not np.isfinite(part).all()]

    outputs = (key for index in graph.outputs for key in evaluation.keys(index))
    key = next(filter(is_bad, outputs), None)
    if key is None:
        return None
    while found := causes(key):
        key = found[0]
    index, sequence, step = key
    place = "" if sequence is None else f" in row {feed.first_row + sequence.row}"
    if sequence is not None and graph[index].rate is Rate.STEP:
        place += f" at step {sequence.steps[step]}"
    return graph[index], place
