"""Runs a net's Python once, on signals, to get its graph."""

import inspect
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unspool_ir._builder import Builder
from unspool_ir._cycles import check_cycles, reads_future
from unspool_ir._errors import (
    ArgumentError,
    EquationError,
    Error,
    KindError,
    RangeError,
    ShapeError,
    add_callers,
)
from unspool_ir._graph import Carry, Graph, Rate, Spec, unique
from unspool_ir._net import Net, accepts, interface_of, params_of
from unspool_ir._rewrite import new_input
from unspool_ir._signal import as_signal, index_of, spread
from unspool_ir._source import calling_line
from unspool_ir._tree import Tree, flatten, flatten_items

COUNTERS = ("step", "sequence")
"""The entries of a state that are not signals: steps so far, and resets so far."""

_LOCK = threading.RLock()


@dataclass(frozen=True, eq=False)
class Traced:
    """A net's graph for one set of input shapes.

    Attributes:
        arguments: How the graph's inputs nest: a tuple whose keys are the arguments' names.
        results: How its outputs nest.
    """

    graph: Graph
    arguments: Tree
    results: Tree

    @cached_property
    def is_random(self) -> bool:
        return "seed" in self.graph.ops

    @cached_property
    def has_sequence_outputs(self) -> bool:
        return any(self.graph[at].rate is not Rate.STEP for at in self.graph.outputs)


class Interface:
    """Matches a call's arguments to those of a net's `forward`."""

    def __init__(self, net: Net) -> None:
        self._signature, self._per_sequence = interface_of(net)
        self.names = frozenset(self._signature.parameters)
        if unknown := set(self._per_sequence) - self.names:
            raise ArgumentError(
                f"per_sequence names {sorted(unknown)}, but the net's arguments are "
                f"{list(self._signature.parameters)}"
            )
        self._positions: dict[int, list[str]] = {}

    def bind(
        self, xs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[Any], Tree, list[Rate]]:
        """The leaves of the arguments, their nesting, and the rate of each leaf."""
        if named or len(xs) not in self._positions:
            items = self._in_order(xs, named)
            if not named:
                self._positions[len(xs)] = [name for name, _ in items]
        else:
            items = list(zip(self._positions[len(xs)], xs))
        leaves, tree = flatten_items(tuple, items)
        if not self._per_sequence:
            return leaves, tree, [Rate.STEP] * len(leaves)
        heads = [path.partition(".")[0] for path in tree.paths()]
        return (
            leaves,
            tree,
            [Rate.SEQUENCE if h in self._per_sequence else Rate.STEP for h in heads],
        )

    def accepts(self, count: int) -> bool:
        """Whether the net can be called with that many inputs."""
        return accepts(self._signature, count)

    def _in_order(self, xs: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[str, Any]]:
        try:
            bound = self._signature.bind(*xs, **named)
        except TypeError as error:
            names = ", ".join(self._signature.parameters)
            raise KindError(f"the net takes ({names}), but the call has: {error}") from None
        if bound.kwargs:
            raise KindError(f"pass {', '.join(bound.kwargs)} and all inputs before it by position")
        items: list[tuple[str, Any]] = []
        for name, value in bound.arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                items += [(f"{name}.{at}", item) for at, item in enumerate(value)]
            else:
                items.append((name, value))
        return items


def traces_of(net: Net) -> list[Traced]:
    """The traces made so far, oldest first."""
    return list(net._unspool.traces.values())


def trace(net: Net, arguments: Tree, specs: tuple[Spec, ...]) -> Traced:
    """The graph of `net` for these inputs, made at the first call and kept."""
    traces = net._unspool.traces
    if (arguments, specs) not in traces:
        with _LOCK:
            if (arguments, specs) not in traces:
                traces[arguments, specs] = _trace(net, arguments, specs)
    return traces[arguments, specs]


def _trace(net: Net, arguments: Tree, specs: tuple[Spec, ...]) -> Traced:
    builder = Builder(root=sys._getframe())
    try:
        with builder:
            inputs = [new_input(position, spec) for position, spec in enumerate(specs)]
            for signal, path in zip(inputs, arguments.paths()):
                builder.name(index_of(signal), path)
            leaves, results = _results(net(*arguments.build(inputs)))
            outputs = [spread(as_signal(leaf), Rate.SEQUENCE) for leaf in leaves]
        graph = builder.finish([*map(index_of, inputs)], [*map(index_of, outputs)])
        check_cycles(graph)
    except BaseException as error:
        for undo in reversed(builder.undo):
            undo()
        if isinstance(error, Error):
            add_callers(error, calling_line())
        if isinstance(error, UnboundLocalError) and "'t'" in str(error):
            error.add_note("A loop or assignment in this function hides unspool's t. Rename it.")
        if isinstance(error, ShapeError | RangeError | KindError) and specs:
            seen = ", ".join(f"{path} is {spec}" for path, spec in zip(arguments.paths(), specs))
            note = f"\n(Without their batch and time axes: {seen}.)"
            error.reason = error.reason.removesuffix(note) + note  # Once, though traces nest.
        raise
    return Traced(_with_slots(_with_weights_named(graph, net)), arguments, results)


def _results(returned: Any) -> tuple[list[Any], Tree]:
    leaves, results = flatten(returned)
    if not leaves:
        raise EquationError("the net returns nothing. End forward with, say, `return h`")
    return leaves, results


def _with_weights_named(graph: Graph, net: Net) -> Graph:
    names = {param: name for name, param in params_of(net, also=graph.params).items()}
    nodes = [
        replace(n, name=names[n.attrs["param"]]) if n.op == "param" else n for n in graph.nodes
    ]
    real = "float64" if any(param.dtype == np.float64 for param in names) else "float32"
    return replace(graph, nodes=tuple(nodes), real=real)


def _with_slots(graph: Graph) -> Graph:
    """Names the state that each read of another step would need, and lists what the past needs.

    Reads of the future get names too, since `flip` may turn a saved net around.
    """
    taken = set(COUNTERS)
    slots: dict[tuple[int, bool], str] = {}
    carries: dict[str, Carry] = {}
    nodes = list(graph.nodes)
    for index, node in enumerate(graph.nodes):
        if node.op not in ("offset", "first", "last"):
            continue
        is_edge = node.op != "offset"
        key = (index if is_edge else node.args[0], is_edge)
        if key not in slots:
            name = graph[node.args[0]].name or "signal"
            slots[key] = unique(node.attrs.get("slot", f"{name}.first" if is_edge else name), taken)
        nodes[index] = replace(node, attrs={**node.attrs, "slot": slots[key]})
        if not reads_future(node):
            carry = Carry(slots[key], key[0], 0 if is_edge else -node.attrs["by"])
            carries[carry.name] = max(carry, carries.get(carry.name, carry))
    return replace(graph, nodes=tuple(nodes), carries=tuple(carries.values()))
