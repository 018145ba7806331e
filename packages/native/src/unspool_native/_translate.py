"""From the nodes of a graph to the tasks and buffers that compute them."""

import itertools
import re
from typing import Any

import numpy as np

from unspool_ir.compiler import (
    OPS,
    TIME_REDUCTIONS,
    TOTALS,
    Array,
    Graph,
    Node,
    Rate,
    reachable,
    replaced,
    unique,
)
from unspool_native._memory import VECTOR, VIEWS, Buffer, History, Home, View
from unspool_native._passes import assign_passes, choose_recomputed
from unspool_native._tasks import FINISH, PREPARE, Task, section_of
from unspool_unroll.compiler import schedule

COMBINES = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class Translation:
    """The tasks of a graph, in an order of evaluation.

    Attributes:
        constants: Arrays that follow the graph's inputs and weights among the kernel's inputs.
    """

    def __init__(self, graph: Graph, checkpointing: bool) -> None:
        self.graph = graph
        self.tasks: list[Task] = []
        self.constants: list[Array] = []
        stages = schedule(graph)
        self._passes = assign_passes(graph, stages)
        self._recomputed = choose_recomputed(graph, self._passes, checkpointing)
        totals = [index for index, node in enumerate(graph.nodes) if node.op in TOTALS]
        self._after_totals = reachable(totals, graph.users.__getitem__)
        self._carries = {carry.name: number for number, carry in enumerate(graph.carries)}
        self._views: dict[tuple[int, int], View] = {}
        self._copies: dict[tuple[View, int, bool], View] = {}
        self._histories: dict[Any, History] = {}
        self._history_of: dict[int, History] = {}
        self._names: set[str] = set()
        self._loop: int | None = None
        self._node = graph[0]
        self._label, self._section = "", PREPARE
        for number, stage in enumerate(stages):
            self._loop = number if stage.direction else None
            self._unwritten: list[tuple[int, History]] = []
            for index in stage.nodes:
                self._views[index, self._passes[index]] = self._compute(index, self._passes[index])
            for index, history in self._unwritten:
                self._remember(index, history)
        self._loop = None
        self._deliver()

    # Making tasks

    def _buffer(self, like: Any, rate: Rate, home: Home | None = None, key: Any = None) -> Buffer:
        return Buffer(self._name(), like.shape, _kind(like), rate, home, key)

    def _name(self) -> str:
        """An identifier that resembles the user's name and can be nothing else in C."""
        plain = re.sub(r"[^A-Za-z0-9]+", "_", self._label)[-24:].strip("_")
        return unique(plain if re.fullmatch(r"v\d+", plain) else f"v_{plain}", self._names)

    def _call(
        self, op: str, reads: list[View], target: View | None, section: int, **settings: Any
    ) -> None:
        loop = self._loop if section == self._section else None
        self.tasks.append(
            Task(op, self._node, reads, target, section, settings=settings, loop=loop)
        )

    def _loop_over(
        self, op: str, reads: list[View], target: View, section: int, combine: str = ""
    ) -> None:
        reads = [view.broadcast(target.shape).squeezed() for view in reads]
        self._call(op, reads, target.squeezed(), section)
        self.tasks[-1].domain, self.tasks[-1].combine = target.squeezed().shape, combine

    def _literal(self, value: Any, like: Any) -> View:
        return Buffer("", (), _kind(like), Rate.SHARED, Home.LITERAL, value).whole()

    def _copy(self, view: View, section: int) -> View:
        if (view, section, False) not in self._copies:
            rate = Rate.SHARED if section in (PREPARE, FINISH) else Rate(1 + section % 2)
            copy = self._copies[view, section, False] = self._buffer(view, rate).whole()
            self._loop_over("copy", [view], copy, section)
        return self._copies[view, section, False]

    def _flat(self, view: View, section: int) -> View:
        """`view` with each row in one piece of memory, as routines need."""
        if view.is_contiguous and view.buffer.home is not Home.LITERAL:
            return view
        is_early = view.buffer.rate is Rate.SHARED and section != FINISH
        return self._copy(view, PREPARE if is_early else section)

    def _lanes(self, view: View, section: int, *, as_matrix: bool = False) -> View:
        """`_flat`, with a row for each lane of the section. In a matrix, rows have no gaps."""
        buffer = view.buffer
        is_own_rate = section_of(buffer.rate, section // 2) == section or section == FINISH
        has_gaps = (
            as_matrix
            and view.size != view.shape[-1]
            and (buffer.is_vector or view.size != buffer.size)
        )
        is_ring = isinstance(buffer, History) and self._loop is None
        is_fit = view.is_contiguous and is_own_rate and not (has_gaps or is_ring)
        return view if is_fit and buffer.home is not Home.LITERAL else self._copy(view, section)

    # Nodes

    def _view(self, index: int, number: int) -> View:
        """A node's value as pass `number` reads it."""
        own = self._passes[index]
        if self.graph[index].rate is not Rate.STEP or own == number:
            return self._views[index, own]
        history = self._history_of.get(index)
        if history is not None and history.is_whole and history.section < 2 * number:
            return history.whole()
        if (index, number) not in self._views:
            reader = (self._node, self._label, self._section, self._loop)
            self._loop = None
            view = (
                self._compute(index, number)
                if index in self._recomputed
                else self._views[index, own]
            )
            if isinstance(view.buffer, History) and not view.buffer.is_whole:
                view = self._copy(view, view.buffer.section)  # A ring is gone by then.
            self._views[index, number] = view
            self._node, self._label, self._section, self._loop = reader
        return self._views[index, number]

    def _compute(self, index: int, number: int) -> View:
        graph, node = self.graph, self.graph[index]
        if node.op == "offset":
            return self._offset(index)
        args = [self._view(arg, number) for arg in node.args]
        rate = max([node.rate, *(graph[arg].rate for arg in node.args)])
        is_late = rate is Rate.SHARED and index in self._after_totals
        section = self._section = FINISH if is_late else section_of(rate, number)
        self._node, self._label = node, graph.labels[index]
        if not node.args:
            return self._leaf(node, section)
        if node.op == "slice" and node.size == 1 and _is_step_input(graph[node.args[0]]):
            # Read by itself, an element of each row lands in a vector with no gather.
            target = self._buffer(node, node.rate).whole()
            element = args[0].sliced(**node.attrs).offset
            self._call(
                "read_steps",
                [],
                target,
                section,
                position=graph[node.args[0]].attrs["position"],
                element=element,
            )
            return target
        if node.op in VIEWS:
            view = args[0].through(node) or self._copy(args[0], section).through(node)
            assert view is not None
            return view
        target = self._buffer(node, node.rate, Home.TOTAL if node.op in TOTALS else None).whole()
        if OPS[node.op].elementwise or node.op == "uniform":
            self._loop_over(node.op, args, target, section)
        elif node.op in COMBINES:
            self._reduce(node, args[0], target, section)
        elif node.op in ("concatenate", "unslice"):
            self._assemble(node, args, target, section)
        elif node.op in TIME_REDUCTIONS:
            self._over_time(node, args[0], target, section)
        elif node.op == "total":
            self._loop_over("copy", args, target, section, combine="add")
        elif node.op == "project":
            x = self._lanes(args[0], section, as_matrix=True)
            self._call(node.op, [x, self._packed(args[1], node.args[1])], target, section)
        elif node.op == "total_outer":
            self._call(
                node.op, [self._lanes(x, section, as_matrix=True) for x in args], target, section
            )
        else:
            reads = [self._flat(arg, section) for arg in args]
            if node.op in ("solve", "log_det", "det_sign"):
                reads.append(self._buffer(args[0], Rate.SEQUENCE, Home.ROWS).whole())
            self._call(node.op, reads, target, section)
        return target

    def _leaf(self, node: Node, section: int) -> View:
        graph = self.graph
        if node.op == "const" and np.unique(node.attrs["value"]).size == 1:
            return self._literal(node.attrs["value"].flat[0].item(), node).broadcast(node.shape)
        if node.op == "const":
            self.constants.append(node.attrs["value"].astype(graph.numpy_dtype(node.dtype)))
            position = len(graph.inputs) + len(graph.params) + len(self.constants) - 1
        elif node.op == "param":
            position = len(graph.inputs) + [*map(id, graph.params)].index(id(node.attrs["param"]))
        else:
            position = node.attrs.get("position", 0)
        if node.rate is Rate.SHARED and node.op != "seed":
            return self._buffer(node, node.rate, Home.INPUT, position).whole()
        target = self._buffer(node, node.rate).whole()
        reading = "read_steps" if node.rate is Rate.STEP else "read_sequences"
        routine = {"input": reading, "step": "count_steps"}.get(node.op, node.op)
        self._call(routine, [], target, section, position=position, element=0)
        return target

    def _reduce(self, node: Node, x: View, target: View, section: int) -> None:
        axis = node.attrs["axis"]
        repeated = target._replace(
            shape=x.shape, strides=(*target.strides[:axis], 0, *target.strides[axis:])
        )
        self._loop_over(
            "copy", [x], repeated, section, COMBINES[node.op] if x.shape[axis] > 1 else ""
        )

    def _assemble(self, node: Node, parts: list[View], target: View, section: int) -> None:
        if node.op == "unslice":
            self._loop_over("copy", [self._literal(0, node)], target, section)
            inner = target.sliced(node.attrs["start"], node.attrs["step"], parts[0].shape)
            self._loop_over("copy", parts, inner, section)
            self.tasks[-1].settings["overwrites"] = True
            return
        axis, rank = node.attrs["axis"], len(node.shape)
        starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
        for part, start in zip(parts, starts):
            inner = target.sliced(replaced((0,) * rank, axis, start), (1,) * rank, part.shape)
            self._loop_over("copy", [part], inner, section)

    def _packed(self, weights: View, index: int) -> View:
        """A matrix in the panels that the product routine streams through."""
        section = FINISH if index in self._after_totals else PREPARE
        if (weights, section, True) not in self._copies:
            depth, columns = weights.shape
            packed = Buffer(
                self._name() + "_packed",
                (depth, -(-columns // VECTOR) * VECTOR),
                "float",
                Rate.SHARED,
            )
            source = (
                self._copy(weights, section) if weights.buffer.home is Home.LITERAL else weights
            )
            self._call("pack", [source], packed.whole(), section)
            self._copies[weights, section, True] = packed.whole()
        return self._copies[weights, section, True]

    # Time

    def _offset(self, index: int) -> View:
        node, own = self.graph[index], self._passes[index]
        by = node.attrs["by"]
        key = (node.args, node.attrs.get("slot"), by < 0, own)
        if key not in self._histories:
            self._label = self.graph.labels[node.args[0]] + ("_past" if by < 0 else "_future")
            history = History(self._name(), node.shape, node.dtype, Rate.STEP, Home.HISTORY)
            history.is_past, history.section = by < 0, section_of(Rate.STEP, own)
            self._histories[key] = history
            self._unwritten.append((index, history))
        history = self._histories[key]
        history.depth = max(history.depth, abs(by))
        if index in self._recomputed:
            history.is_whole = True
            self._history_of[node.args[0]] = history
        return history.whole()._replace(by=by)

    def _remember(self, index: int, history: History) -> None:
        node, number = self.graph[index], self._passes[index]
        self._node, self._label, self._section = node, history.name[2:], history.section
        source, fill = (self._view(arg, number) for arg in node.args)
        is_zero = fill.buffer.home is Home.LITERAL and not fill.buffer.key
        edge = [] if is_zero else [self._flat(fill.broadcast(node.shape), history.section - 1)]
        carry = self._carries.get(node.attrs.get("slot", ""), -1)
        self._call("fill_edge", edge, history.whole(), history.section - 1, carry=carry)
        self._loop_over("copy", [source], history.whole(), history.section)

    def _over_time(self, node: Node, x: View, target: View, section: int) -> None:
        if node.op in ("first", "last"):
            carry = self._carries.get(node.attrs.get("slot", ""), -1)
            self._call("start_edge_value", [], target, section - 1, carry=carry)
            self._call("copy_edge_value", [self._lanes(x, section)], target, section, carry=carry)
            return
        lowest = -np.inf if node.dtype == "float" else np.iinfo(np.int64).min
        start = self._literal(0 if node.op == "time_sum" else lowest, node)
        self._loop_over("copy", [start], target, section - 1)
        reads = [x]
        if node.op == "time_sum" and node.dtype == "float":
            reads.append(self._buffer(node, Rate.SEQUENCE).whole())  # What rounding has lost.
            self._loop_over("copy", [start], reads[1], section - 1)
        self._loop_over(
            "copy", reads, target, section, "add" if node.op == "time_sum" else "maximum"
        )

    def _deliver(self) -> None:
        graph = self.graph
        results = [(at, "write", n) for n, at in enumerate(graph.outputs)]
        results += [(carry.node, "carry", n) for n, carry in enumerate(graph.carries)]
        for index, verb, position in results:
            node = self._node = graph[index]
            number = self._passes[index] + (node.op in TIME_REDUCTIONS)
            section = self._section = (
                FINISH if node.rate is Rate.SHARED else section_of(node.rate, number)
            )
            self._label = graph.labels[index]
            view = self._lanes(self._view(index, number), section)
            self._call(
                f"{verb}_{('shared', 'sequences', 'steps')[node.rate]}",
                [view],
                None,
                section,
                position=position,
            )


def _kind(like: Any) -> Any:
    return like.buffer.dtype if isinstance(like, View) else like.dtype


def _is_step_input(node: Node) -> bool:
    return node.op == "input" and node.rate is Rate.STEP
