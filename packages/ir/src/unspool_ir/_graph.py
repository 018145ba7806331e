"""The one immutable form that every stage of the compiler reads and writes."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from unspool_ir._source import Source

if TYPE_CHECKING:
    from unspool_ir._param import Param

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Literal["bool", "int", "float"]
"""What a value holds. Integers are int64; how wide a float is belongs to the whole graph."""

Item = TypeVar("Item")

KINDS: tuple[Kind, ...] = ("bool", "int", "float")


class Rate(enum.IntEnum):
    """How often a value changes. An op runs at the highest rate among its arguments."""

    SHARED = 0
    SEQUENCE = 1
    STEP = 2


class Spec(NamedTuple):
    """The type of a value, for one example at one step."""

    shape: Shape
    dtype: Kind
    rate: Rate

    def __str__(self) -> str:
        rate = "shared" if self.rate is Rate.SHARED else f"per {self.rate.name.lower()}"
        return f"{self.dtype}{list(self.shape)} {rate}"


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One op applied to other nodes, which `args` gives by position in the graph."""

    op: str
    args: tuple[int, ...]
    attrs: Mapping[str, Any]
    shape: Shape
    dtype: Kind
    rate: Rate
    source: Source = ()
    name: str = ""

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.rate)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def same_step_args(self) -> tuple[int, ...]:
        """The arguments that must be computed first: all but what an offset delays."""
        return self.args[1:] if self.op == "offset" else self.args


class Carry(NamedTuple):
    """What one call leaves for the next: `depth` past steps of a node, or a `first` (depth 0)."""

    name: str
    node: int
    depth: int


@dataclass(frozen=True, eq=False)
class Graph:
    """Equations in an order of evaluation. Only an offset may refer to a later node."""

    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    carries: tuple[Carry, ...] = ()
    real: str = "float32"

    def __getitem__(self, index: int) -> Node:
        return self.nodes[index]

    @cached_property
    def params(self) -> tuple[Param, ...]:
        return tuple(dict.fromkeys(n.attrs["param"] for n in self.nodes if n.op == "param"))

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(node.op for node in self.nodes)

    @cached_property
    def users(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the nodes that read it."""
        users: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for arg in dict.fromkeys(node.args):
                users[arg].append(index)
        return tuple(map(tuple, users))

    @cached_property
    def results(self) -> frozenset[int]:
        """The nodes whose values leave the graph."""
        return frozenset(self.outputs) | {carry.node for carry in self.carries}

    def numpy_dtype(self, kind: Kind) -> np.dtype[Any]:
        return np.dtype({"bool": "bool", "int": "int64", "float": self.real}[kind])

    def carried_shape(self, carry: Carry) -> Shape:
        """The shape of one row of `carry` in a state."""
        shape = self[carry.node].shape
        return (carry.depth, *shape) if carry.depth else shape

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for each node: the user's where there is one."""
        taken: set[str] = set()
        return tuple(unique(n.name or f"v{i}", taken) for i, n in enumerate(self.nodes))

    def equation(self, index: int) -> str:
        """The right-hand side of one node."""
        node = self[index]
        args = [self._operand(arg) for arg in node.args]
        if node.op == "offset":
            by = node.attrs["by"]
            return f"{args[0]}[t {'+' if by > 0 else '-'} {abs(by)}] else {args[1]}"
        if node.op in _INFIX:
            return f" {_INFIX[node.op]} ".join(args)
        if node.op in ("input", "param", "const"):
            return node.op
        shown = (f"{k}={v}" for k, v in node.attrs.items() if k not in ("shape", "slot", "rate"))
        return f"{node.op}({', '.join([*args, *shown])})"

    def is_literal(self, index: int) -> bool:
        """Whether the node is a plain number, which is printed where it is used."""
        return self[index].op == "const" and not self[index].shape

    def _operand(self, index: int) -> str:
        if self.is_literal(index):
            return f"{self[index].attrs['value'].item():g}"
        return self.labels[index]

    def __str__(self) -> str:
        lines = [
            f"{self.labels[index]}: {node.spec} = {self.equation(index)}"
            for index, node in enumerate(self.nodes)
            if not self.is_literal(index)
        ]
        return "\n".join([*lines, "return " + ", ".join(map(self._operand, self.outputs))])


_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "project": "@",
    "matmul": "@",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
}


def unique(name: str, taken: set[str]) -> str:
    """`name`, numbered if it is taken already. Adds the result to `taken`."""
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate


def reachable(starts: Iterable[Item], neighbours: Callable[[Item], Iterable[Item]]) -> set[Item]:
    """`starts`, and all that `neighbours` leads to from them."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        for other in neighbours(pending.pop()):
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen
