"""Arrays in C, positions in them, and loops over them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self, TypeAlias

from unspool.export._c.text import indented
from unspool_ir.compiler import Shape


class Position(NamedTuple):
    """A constant plus multiples of loop counters, or of other integer expressions."""

    start: int = 0
    terms: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, expression: str) -> Self:
        return cls(0, ((expression, 1),))

    def moved(self, start: int, stride: int = 1) -> "Position":
        """`start + stride * self`."""
        terms = tuple((name, factor * stride) for name, factor in self.terms)
        return Position(start + stride * self.start, terms)

    def __str__(self) -> str:
        parts = [name if factor == 1 else f"{factor} * {name}" for name, factor in self.terms]
        parts = [str(self.start)] * bool(self.start or not parts) + parts
        return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")


Index: TypeAlias = Sequence[Position]


def flat(index: Index, shape: Shape) -> Position:
    """Where the element at `index` lies; a shorter index gives the start of a block."""
    parts = [at.moved(0, math.prod(shape[axis + 1 :])) for axis, at in enumerate(index)]
    return Position(sum(p.start for p in parts), tuple(term for p in parts for term in p.terms))


class Place(NamedTuple):
    """A flat array or a pointer, or a plain variable if `is_scalar`."""

    name: str
    shape: Shape
    is_scalar: bool = False

    def declared(self, ctype: str) -> str:
        return f"{ctype} {self.name}" + ("" if self.is_scalar else f"[{math.prod(self.shape)}]")

    def at(self, index: Index) -> str:
        return self.name if self.is_scalar else f"{self.name}[{flat(index, self.shape)}]"

    def pointer(self, index: Index = ()) -> str:
        is_start = flat(index, self.shape) == Position() and not self.is_scalar
        return self.name if is_start else f"&{self.at(index)}"


def loops(shape: Shape, body: Callable[[Index], Iterable[str]]) -> str:
    """The statements of `body` for each index of `shape`."""
    counters = iter([*"ijk", *(f"i{n}" for n in range(3, len(shape)))])
    names = [next(counters) if size > 1 else "" for size in shape]
    lines = list(body([Position.of(name) if name else Position() for name in names]))
    for name, size in reversed(list(zip(names, shape))):
        if name:
            head = f"for (int {name} = 0; {name} < {size}; {name}++)"
            if len(lines) > 1:
                lines = [f"{head} {{\n{indented(*lines)}\n}}"]
            else:
                is_short = "\n" not in lines[0] and len(head + lines[0]) < 92
                lines = [f"{head} {lines[0]}" if is_short else f"{head}\n{indented(*lines)}"]
    return "\n".join(lines)
