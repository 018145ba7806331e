"""The statements of a step: a block of plain loops for each value that has to be stored.

A view is never stored, but changes where its reader looks. An elementwise value with one reader
on the same line of the equations becomes part of that reader's expression.
"""

import itertools
from collections.abc import Mapping, Sequence

from unspool.export._c import text
from unspool.export._c.formulas import FOLDS, bare, formula
from unspool.export._c.places import Index, Place, Position, flat, loops
from unspool_ir.compiler import OPS, VIEWS, Graph, Kind, Node, Shape, replaced

_DEEPEST = 12  # Levels in one expression. C99 promises 63, and a reader wants fewer.


class Body:
    """Writes the body of a step.

    Args:
        given: The place of each leaf that is not a constant.
        prefix: That of the model's constants, such as `NET` in `NET_BAD_INDEX`.
        scope: What goes before the name of a stored value, such as `state->work.`.
        taken: The C names that are in use.

    Attributes:
        tables: The definitions of the constants that the statements read.
        values: The place and the kind of each stored value.
        lines: The statements.
    """

    def __init__(
        self, graph: Graph, given: Mapping[int, Place], prefix: str, scope: str, taken: set[str]
    ) -> None:
        self.graph, self.prefix, self.scope, self.taken = graph, prefix, scope, set(taken)
        self.real = "float" if graph.real == "float32" else "double"
        self.tables: list[str] = []
        self.values: list[tuple[Place, Kind]] = []
        self.lines: list[str] = []
        self._given = given
        self._places = dict(given)
        self._equations: list[str] = []
        depths: dict[int, int] = {}
        for at, node in enumerate(graph.nodes):
            depth = 1 + max((depths.get(arg, 0) for arg in node.args), default=0)
            if depth <= _DEEPEST and self._is_inline(at):
                depths[at] = depth
            elif node.args:
                self._announce(node)
                self._places[at] = self._store(at)

    def ctype(self, kind: Kind) -> str:
        return {"float": self.real, "int": "int64_t", "bool": "bool"}[kind]

    def deliver(self, targets: Sequence[Place]) -> None:
        """Copies each output to its target, once nothing can fail or still needs the old state."""
        self.lines += ["", text.comment("Nothing can fail now: hand over the state and results.")]
        given = {place.name for place in self._given.values()}
        sources = []
        for at in self.graph.outputs:
            place = self._place(at)
            sources.append(self._copy(at) if place.name in given else place)
        for at, source, target in zip(self.graph.outputs, sources, targets):
            node = self.graph[at]
            if node.size == 1:
                self.lines.append(f"{target.at(())} = {source.at(())};")
            else:
                size = f"{node.size} * sizeof({self.ctype(node.dtype)})"
                self.lines.append(f"memcpy({target.pointer()}, {source.pointer()}, {size});")

    def _is_inline(self, at: int) -> bool:
        node, users = self.graph[at], self.graph.users[at]
        if node.op in VIEWS:
            return node.op != "reshape" or _is_squeeze(self.graph[node.args[0]].shape, node.shape)
        if not _has_formula(node) or len(users) != 1 or at in self.graph.results:
            return False
        user = self.graph[users[0]]
        return (
            _has_formula(user)
            and (user.shape, user.source, user.args.count(at)) == (node.shape, node.source, 1)
            and user.dtype != "bool"  # Compilers find fault with foreseeable conditions.
        )

    def _announce(self, node: Node) -> None:
        equations = [text.equation(line) for line in node.source[-1:]]
        if equations != self._equations:
            self.lines += ["", *equations]
        self._equations = equations

    # Reading

    def _element(self, at: int, index: Index) -> str:
        node = self.graph[at]
        if node.op == "const" and node.size == 1:
            number = text.literal(node.attrs["value"].astype(self._dtype(node)).flat[0])
            return f"({number})" if number[0] == "-" else number
        if at in self._places or node.op == "const":
            return self._place(at).at(index)
        if node.op in VIEWS:
            return self._element(node.args[0], _source_index(node, self.graph[node.args[0]], index))
        operands = [self._element(arg, _aligned(index, self.graph[arg].shape)) for arg in node.args]
        return self._applied(node, operands)

    def _applied(self, node: Node, operands: list[str]) -> str:
        pattern = text.in_precision(formula(node, self.graph[node.args[0]].dtype), self.real)
        is_call = pattern[0] != "("
        return pattern.format(*(map(bare, operands) if is_call else operands))

    def _dtype(self, node: Node) -> str:
        return self.graph.numpy_dtype(node.dtype).name

    def _place(self, at: int) -> Place:
        """Where all of a value lies in order. A view is copied if it is not its whole source."""
        node = self.graph[at]
        if at not in self._places:
            if node.op == "const":
                self._places[at] = self._table(node)
            elif _keeps_order(node, self.graph):
                self._places[at] = self._place(node.args[0])._replace(shape=node.shape)
            else:
                self._places[at] = self._copy(at)
        return self._places[at]

    def _table(self, node: Node) -> Place:
        label = node.name.removeprefix("net.") or str(len(self.tables))
        place = Place(text.identifier(f"w_{label}", self.taken), node.shape)
        values = node.attrs["value"].astype(self._dtype(node))
        note = text.comment(f"{label if node.name else 'A constant'}, shape {node.shape}")
        self.tables.append(f"{note}\n{text.table(place.declared(self.ctype(node.dtype)), values)}")
        return place

    # Storing

    def _new(self, node: Node) -> Place:
        place = Place(f"v{len(self.values)}", node.shape, is_scalar=not node.shape)
        self.values.append((place, node.dtype))
        if not self.scope:
            self.lines.append(place.declared(self.ctype(node.dtype)) + ";")
        return place._replace(name=self.scope + place.name)

    def _copy(self, at: int) -> Place:
        """A new value, each element of which is what `_element` gives."""
        y = self._new(self.graph[at])
        self.lines.append(loops(y.shape, lambda i: [f"{y.at(i)} = {bare(self._element(at, i))};"]))
        return y

    def _store(self, at: int) -> Place:
        node = self.graph[at]
        if node.op == "reshape":
            return self._place(node.args[0])._replace(shape=node.shape)
        if node.op in VIEWS or _has_formula(node):
            return self._copy(at)
        if node.op in FOLDS:
            return self._reduction(node)
        return _BLOCKS[node.op](self, node)

    def _reduction(self, node: Node) -> Place:
        y, axis, (x,) = self._new(node), node.attrs["axis"], node.args
        count = self.graph[x].shape[axis]

        def element(index: Index, position: Position) -> str:
            return self._element(x, [*index[:axis], position, *index[axis:]])

        def body(i: Index) -> list[str]:
            folded = bare(self._applied(node, [y.at(i), element(i, Position.of("r"))]))
            rest = f"for (int r = 1; r < {count}; r++) {y.at(i)} = {folded};"
            return [f"{y.at(i)} = {bare(element(i, Position()))};", *[rest] * (count > 1)]

        self.lines.append(loops(y.shape, body))
        return y

    def _scatter(self, y: Place, x: int, start: Shape, step: Shape) -> None:
        def body(index: Index) -> list[str]:
            target = y.at([at.moved(a, b) for at, a, b in zip(index, start, step)])
            return [f"{target} = {bare(self._element(x, index))};"]

        self.lines.append(loops(self.graph[x].shape, body))

    def _concatenate(self, node: Node) -> Place:
        y, axis, rank = self._new(node), node.attrs["axis"], len(node.shape)
        starts = itertools.accumulate((self.graph[x].shape[axis] for x in node.args), initial=0)
        for x, start in zip(node.args, starts):
            self._scatter(y, x, replaced((0,) * rank, axis, start), (1,) * rank)
        return y

    def _unslice(self, node: Node) -> Place:
        y = self._new(node)
        self.lines.append(loops(y.shape, lambda i: [f"{y.at(i)} = 0;"]))
        self._scatter(y, node.args[0], node.attrs["start"], node.attrs["step"])
        return y

    def _checked(self, node: Node) -> Place:
        y = self._copy(node.args[0])
        test = f"if ({{0}} < 0 || {{0}} >= {node.attrs['size']}) return {self.prefix}_BAD_INDEX;"
        self.lines.append(loops(y.shape, lambda i: [test.format(y.at(i))]))
        return y

    def _take(self, node: Node) -> Place:
        (table, which), y = node.args, self._new(node)
        rank = len(self.graph[which].shape)
        if self.graph[table].shape[0] == 1 or self.graph[table].op in VIEWS:
            # All rows may be the same, and compilers warn of an index that nothing reads.
            self.lines.append(f"(void){self._element(which, [Position()] * rank)};")

        def body(i: Index) -> list[str]:
            row = Position.of(self._element(which, i[:rank]))
            return [f"{y.at(i)} = {bare(self._element(table, [row, *i[rank:]]))};"]

        self.lines.append(loops(y.shape, body))
        return y

    def _uniform(self, node: Node) -> Place:
        y, key = self._new(node), self._element(node.args[0], ())
        draw = f"uniform({key}, {{}})".format
        self.lines.append(loops(y.shape, lambda i: [f"{y.at(i)} = {draw(flat(i, y.shape))};"]))
        return y

    def _product(self, node: Node) -> Place:
        x, w = map(self._place, node.args)
        y, (m, n) = self._new(node), w.shape[-2:]

        def body(i: Index) -> list[str]:
            matrix = w.pointer(i[: len(w.shape) - 2])
            return [f"product({x.pointer(i)}, {matrix}, {y.pointer(i)}, {m}, {n});"]

        self.lines.append(loops(y.shape[:-1], body))
        return y

    def _factorisation(self, node: Node) -> Place:
        a = self._copy(node.args[0])  # Each of these works in place.
        y = a if node.op == "cholesky" else None
        y = y or (self._copy(node.args[1]) if node.op == "solve" else self._new(node))

        def body(i: Index) -> list[str]:
            if node.op == "solve":
                call = f"solve({a.pointer(i)}, {y.pointer(i)}, {a.shape[-1]}, {y.shape[-1]})"
                return [f"if (!{call}) return {self.prefix}_SINGULAR;"]
            call = f"{node.op}({a.pointer(i)}, {a.shape[-1]});"
            return [call if node.op == "cholesky" else f"{y.at(i)} = {call}"]

        self.lines.append(loops(a.shape[:-2], body))
        return y


_BLOCKS = {
    "concatenate": Body._concatenate,
    "unslice": Body._unslice,
    "checked": Body._checked,
    "take": Body._take,
    "uniform": Body._uniform,
    **dict.fromkeys(("project", "matmul"), Body._product),
    **dict.fromkeys(("solve", "cholesky", "det_sign", "log_det"), Body._factorisation),
}


def _has_formula(node: Node) -> bool:
    return OPS[node.op].elementwise and node.op != "checked"


def _is_squeeze(before: Shape, after: Shape) -> bool:
    return [size for size in before if size > 1] == [size for size in after if size > 1]


def _keeps_order(view: Node, graph: Graph) -> bool:
    is_whole = view.size == graph[view.args[0]].size
    return is_whole and view.op != "transpose" and min(view.attrs.get("step") or [1]) > 0


def _aligned(index: Index, shape: Shape) -> Index:
    """The index into an operand of `shape` that broadcasting reads."""
    last = index[len(index) - len(shape) :]
    return [at if size > 1 else Position() for at, size in zip(last, shape)]


def _source_index(view: Node, source: Node, index: Index) -> Index:
    if view.op == "slice":
        return [at.moved(a, b) for at, a, b in zip(index, view.attrs["start"], view.attrs["step"])]
    if view.op == "transpose":
        return [index[view.attrs["axes"].index(axis)] for axis in range(len(index))]
    if view.op == "reshape":
        long = (at for at, size in zip(index, view.shape) if size > 1)
        return [next(long) if size > 1 else Position() for size in source.shape]
    return _aligned(index, source.shape)
